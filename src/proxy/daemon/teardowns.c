#include "proxy/daemon/teardowns.h"

#include <stdlib.h>

#include "base/clock.h"
#include "link/roce/management.h"
#include "proxy/daemon/devices.h"

#define FIRST_GAP_NS (250 * AR_MS) /* each is twice the last */
#define BURST_PERIOD_NS AR_MS

enum {
    BURST = 32,
    MAX_TEARDOWNS = 4 * AR_NUMBER_SLOTS,
};

struct teardown {
    struct ar_list node;
    struct ar_cm_entry by_id;
    struct ar_address address;
    uint64_t due_ns;
    uint32_t local_id;
    uint32_t remote_id;
    bool awaits_answer;
    uint8_t mad[AR_MAD_BYTES];
};

bool ar_proxy_teardown_add(struct ar_proxy *proxy, const struct ar_address *address,
                           const struct ar_cm_message *message)
{
    struct teardown *teardown =
        proxy->teardown_count < MAX_TEARDOWNS ? malloc(sizeof(*teardown)) : NULL;

    if (!teardown)
        return false;
    /* A peer that misses a rejection repeats its own message, and is rejected again. */
    *teardown = (struct teardown){.address = *address,
                                  .local_id = message->local_id,
                                  .remote_id = message->remote_id,
                                  .awaits_answer = message->type == AR_CM_DREQ};
    ar_cm_message_encode(message, teardown->mad);
    proxy->teardown_count++;
    ar_list_append(&proxy->teardowns[0], &teardown->node);
    ar_cm_table_add(&proxy->teardowns_by_id, &teardown->by_id,
                    ar_proxy_key(proxy, &address->dgid, message->local_id));
    ar_proxy_wake_manager(proxy);
    return true;
}

static void forget(struct ar_proxy *proxy, struct teardown *teardown)
{
    ar_list_remove(&teardown->node);
    ar_cm_table_remove(&teardown->by_id);
    free(teardown);
    if (--proxy->teardown_count)
        return;
    ar_ticket_lock(&proxy->data_lock);
    ar_proxy_close_unused_wire(proxy);
    ar_ticket_unlock(&proxy->data_lock);
}

void ar_proxy_teardown_heard(struct ar_proxy *proxy, const struct ar_address *address,
                             const struct ar_cm_message *message)
{
    /* A peer's own DREQ is no answer: it goes on until it gets ours, or a DREP. */
    if (message->type != AR_CM_DREP && message->type != AR_CM_REJ)
        return;
    ar_cm_table_for_each(struct teardown, teardown, &proxy->teardowns_by_id,
                         ar_proxy_key(proxy, &address->sgid, message->remote_id), by_id) {
        if (teardown->local_id == message->remote_id && teardown->remote_id == message->local_id &&
            ar_gid_equal(&teardown->address.dgid, &address->sgid)) {
            forget(proxy, teardown);
            return;
        }
    }
}

static void transmit(struct ar_proxy *proxy, const struct teardown *teardown)
{
    uint8_t head[AR_MAX_HEAD_BYTES];
    const struct ar_packet packet = ar_management_packet(teardown->mad, 0);
    const struct ar_frame frame = ar_packet_build(&packet, head);

    ar_proxy_transmit_mad(proxy, &teardown->address, &frame);
}

/* All in a list have waited the same gap, so each is in the order of its deadlines. */
uint64_t ar_proxy_teardowns_send(struct ar_proxy *proxy, uint64_t now_ns)
{
    uint64_t due_ns = AR_NEVER;
    uint32_t sent = 0;

    if (proxy->teardown_count && now_ns < proxy->next_teardowns_ns)
        return proxy->next_teardowns_ns;
    for (size_t tries = 0; tries < AR_PROXY_TEARDOWN_TRIES; tries++) {
        ar_list_for_each(struct teardown, teardown, &proxy->teardowns[tries], node) {
            if (sent == BURST)
                return proxy->next_teardowns_ns = now_ns + BURST_PERIOD_NS;
            if (now_ns < teardown->due_ns) {
                due_ns = ar_min(due_ns, teardown->due_ns);
                break;
            }
            transmit(proxy, teardown);
            sent++;
            if (!teardown->awaits_answer || tries + 1 == AR_PROXY_TEARDOWN_TRIES) {
                forget(proxy, teardown);
                continue;
            }
            teardown->due_ns = now_ns + (FIRST_GAP_NS << tries);
            ar_list_remove(&teardown->node);
            ar_list_append(&proxy->teardowns[tries + 1], &teardown->node);
        }
    }
    return due_ns;
}

void ar_proxy_teardowns_finish(struct ar_proxy *proxy)
{
    ar_ticket_lock(&proxy->cm_lock);
    for (size_t tries = 0; tries < AR_PROXY_TEARDOWN_TRIES; tries++) {
        ar_list_for_each(struct teardown, teardown, &proxy->teardowns[tries], node) {
            if (!tries)
                transmit(proxy, teardown);
            forget(proxy, teardown);
        }
    }
    ar_ticket_unlock(&proxy->cm_lock);
}
