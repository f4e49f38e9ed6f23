#include "proxy/daemon/manager.h"

#include <stdlib.h>

#include "base/clock.h"
#include "cm/protocol/bind_key.h"
#include "cm/protocol/state_machine.h"
#include "link/roce/management.h"
#include "proxy/daemon/devices.h"
#include "proxy/daemon/ports.h"
#include "proxy/daemon/sessions.h"

/*
 * rdma_listen takes round trips to the proxy, where a kernel takes microseconds. A REQ waits this
 * long, or a server that invites its peer just before it listens would lose the race.
 */
#define LISTENER_GRACE_NS (200 * AR_MS)

enum {
    MAX_QUEUED_MADS = 8192, /* from one client, or from the wire */
    MADS_PER_BURST = 32,
    MAX_EARLY_REQUESTS = 256,
    TAG_SHIFT = 32 - AR_CM_TAG_BITS,
};

struct queued_mad {
    struct ar_list node;
    struct ar_proxy_client *sender;
    struct ar_address address;
    uint8_t mad[AR_MAD_BYTES];
    struct ar_cm_message message;
    uint64_t deadline_ns; /* of a request that waits for its listener */
};

static struct ar_proxy_account *account_of(struct ar_proxy *proxy, struct ar_proxy_client *sender)
{
    return sender ? &sender->account : &proxy->wire_account;
}

static struct ar_proxy_client *owner_of_id(const struct ar_proxy *proxy, uint32_t id)
{
    return id >> TAG_SHIFT < AR_BLOCK_COUNT ? proxy->by_block[id >> TAG_SHIFT] : NULL;
}

static struct ar_address reverse_path(struct ar_proxy *proxy, const struct ar_address *address)
{
    return (struct ar_address){.sgid = address->dgid,
                               .dgid = address->sgid,
                               .ifindex = address->ifindex,
                               .is_global = true,
                               .is_pinned = !ar_proxy_is_local(proxy, &address->sgid)};
}

static struct ar_proxy_client *find_recipient(struct ar_proxy *proxy,
                                              const struct ar_address *address,
                                              const struct ar_cm_message *message)
{
    struct ar_cm_address source = {.gid = address->sgid};
    struct ar_cm_address destination = {.gid = address->dgid};
    struct ar_proxy_client *client =
        message->remote_id ? owner_of_id(proxy, message->remote_id)
                           : ar_proxy_session_owner(proxy, &address->sgid, message->local_id);

    if (!client && ar_cm_is_request(message) &&
        ar_cm_request_addresses(message, &source, &destination))
        client = ar_proxy_listener(proxy, &destination);
    return client && ar_proxy_device_find(client->device, &address->dgid) ? client : NULL;
}

/* False if the address is local, but no client takes the message. */
static bool dispatch(struct ar_proxy *proxy, const struct ar_address *address,
                     const struct ar_cm_message *message, const uint8_t *mad)
{
    uint8_t head[AR_MAX_HEAD_BYTES];
    const struct ar_packet packet = ar_management_packet(mad, 0);
    const struct ar_frame frame = ar_packet_build(&packet, head);
    const struct ar_address back = reverse_path(proxy, address);

    if (!ar_proxy_is_local(proxy, &address->dgid)) {
        if (proxy->wire)
            ar_proxy_transmit(proxy, address, &frame, 1);
        return true;
    }

    struct ar_proxy_client *client = find_recipient(proxy, address, message);
    if (client) {
        ar_proxy_deliver(proxy, client, address, &frame);
        ar_proxy_session_received(proxy, client, &back, message);
    }
    return client;
}

static void send_message(struct ar_proxy *proxy, const struct ar_address *address,
                         const struct ar_cm_message *message)
{
    uint8_t mad[AR_MAD_BYTES];

    ar_cm_message_encode(message, mad);
    dispatch(proxy, address, message, mad);
}

/* A second REQ that names a QP makes the peer drop that QP's connection as stale. */
static bool may_name_qp(const struct ar_proxy *proxy, const struct ar_proxy_client *sender,
                        uint32_t qpn)
{
    const struct ar_proxy_client *owner = ar_proxy_owner(proxy, qpn);

    return !owner || ar_proxy_same_user_and_netns(owner, sender);
}

static bool is_own_message(struct ar_proxy *proxy, const struct ar_proxy_client *sender,
                           const struct ar_address *address, const struct ar_cm_message *message)
{
    const struct ar_proxy_client *known =
        ar_proxy_session_owner(proxy, &address->dgid, message->remote_id);

    if ((known && known != sender) ||
        (message->local_id ? owner_of_id(proxy, message->local_id) != sender : !known))
        return false;
    return message->type == AR_CM_DREQ || (may_name_qp(proxy, sender, message->qpn) &&
                                           may_name_qp(proxy, sender, message->xrc_qpn));
}

static void reject_unclaimed(struct ar_proxy *proxy, const struct queued_mad *queued)
{
    const struct ar_address back = reverse_path(proxy, &queued->address);
    struct ar_cm_message answer;

    if (ar_cm_answer_stray(&queued->message, AR_CM_REJECT_NO_LISTENER, &answer))
        send_message(proxy, &back, &answer);
}

/* A MAD from the wire is dropped if the host has lost its address since it was queued. */
static bool is_acceptable(struct ar_proxy *proxy, struct queued_mad *queued)
{
    return ar_cm_message_decode(queued->mad, AR_MAD_BYTES, &queued->message) &&
           (queued->sender
                ? is_own_message(proxy, queued->sender, &queued->address, &queued->message)
                : ar_proxy_is_local(proxy, &queued->address.dgid));
}

static void route_mad(struct ar_proxy *proxy, struct queued_mad *queued, uint64_t now_ns)
{
    struct ar_proxy_account *account = account_of(proxy, queued->sender);
    const bool accepted = is_acceptable(proxy, queued);

    ar_list_remove(&queued->node);
    account->queued_mads--;
    account->counters[accepted ? AR_PROXY_CM_MESSAGES : AR_PROXY_REFUSED_PACKETS]++;
    if (accepted && queued->sender)
        ar_proxy_session_sent(proxy, queued->sender, &queued->address, &queued->message);
    if (accepted && !dispatch(proxy, &queued->address, &queued->message, queued->mad)) {
        if (ar_cm_is_request(&queued->message) && proxy->early_count < MAX_EARLY_REQUESTS) {
            queued->deadline_ns = now_ns + LISTENER_GRACE_NS;
            proxy->early_count++;
            ar_list_append(&proxy->early_requests, &queued->node);
            return;
        }
        reject_unclaimed(proxy, queued);
    }
    free(queued);
}

uint64_t ar_proxy_retry_requests(struct ar_proxy *proxy, uint64_t now_ns)
{
    uint64_t deadline_ns = AR_NEVER;

    ar_list_for_each(struct queued_mad, queued, &proxy->early_requests, node) {
        if (ar_proxy_is_local(proxy, &queued->address.dgid) &&
            !dispatch(proxy, &queued->address, &queued->message, queued->mad)) {
            if (now_ns < queued->deadline_ns) {
                deadline_ns = ar_min(deadline_ns, queued->deadline_ns);
                continue;
            }
            reject_unclaimed(proxy, queued);
        }
        proxy->early_count--;
        ar_list_remove(&queued->node);
        free(queued);
    }
    ar_proxy_publish(proxy);
    return deadline_ns;
}

void ar_proxy_mad_queue(struct ar_proxy *proxy, struct ar_proxy_client *sender,
                        const struct ar_address *address, const uint8_t mad[AR_MAD_BYTES])
{
    struct ar_proxy_account *account = account_of(proxy, sender);
    struct queued_mad *queued =
        account->queued_mads < MAX_QUEUED_MADS ? malloc(sizeof(*queued)) : NULL;

    if (!queued) {
        account->counters[AR_PROXY_OVERFLOWED_PACKETS]++;
        return;
    }
    queued->sender = sender;
    queued->address = *address;
    memcpy(queued->mad, mad, AR_MAD_BYTES);
    account->queued_mads++;
    ar_list_append(&proxy->mads, &queued->node);
}

size_t ar_proxy_manage(struct ar_proxy *proxy, uint64_t now_ns)
{
    size_t count = 0;

    ar_list_for_each(struct queued_mad, queued, &proxy->mads, node) {
        route_mad(proxy, queued, now_ns);
        if (++count == MADS_PER_BURST)
            break;
    }
    ar_proxy_publish(proxy);
    return count;
}

void ar_proxy_cm_client_lost(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    struct ar_address address;
    struct ar_cm_message teardown;

    /* Its REQs get no grace period, so that none keeps a pointer to the client. */
    ar_list_for_each(struct queued_mad, queued, &proxy->mads, node)
        if (queued->sender == client)
            route_mad(proxy, queued, 0);
    ar_list_for_each(struct queued_mad, queued, &proxy->early_requests, node)
        if (queued->sender == client)
            queued->deadline_ns = 0;
    ar_proxy_retry_requests(proxy, proxy->client_count > 1 ? 0 : AR_NEVER);
    while (ar_proxy_session_abandon(client, &address, &teardown))
        send_message(proxy, &address, &teardown);
    ar_proxy_publish(proxy);
}
