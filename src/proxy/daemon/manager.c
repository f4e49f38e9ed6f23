/*
 * Connection management. The state machines run in the clients; the proxy brings each MAD to the
 * right one, stops a client from speaking for another, and speaks for those that have died.
 * A request goes to the listener on its port, and the rest by the communication id that they name,
 * which starts with its client's block.
 */
#include <stdlib.h>

#include "base/clock.h"
#include "cm/protocol/state_machine.h"
#include "proxy/daemon/sessions.h"

/*
 * Listening takes a client round trips to the proxy, where a kernel takes microseconds. A server
 * that tells its peer to connect and then listens would lose a race that it wins on an adapter.
 */
#define LISTENER_GRACE_NS (200 * AR_MS)

enum {
    MAX_QUEUED_MADS = 8192, /* from one client, or from the wire */
    MADS_PER_TURN = 32,
    MAX_EARLY_REQUESTS = 256,
    TAG_SHIFT = 32 - AR_CM_TAG_BITS,
    HOP_LIMIT = 64,
};

struct letter {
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

static struct ar_address way_back(const struct ar_address *address)
{
    return (struct ar_address){.sgid = address->dgid,
                               .dgid = address->sgid,
                               .ifindex = address->ifindex,
                               .hop_limit = HOP_LIMIT,
                               .is_global = true};
}

static struct ar_proxy_client *find_addressee(struct ar_proxy *proxy,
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

/* False if it is for this host, and for no client. */
static bool dispatch(struct ar_proxy *proxy, const struct ar_address *address,
                     const struct ar_cm_message *message, const uint8_t *mad)
{
    uint8_t head[AR_MAX_HEAD_BYTES];
    const struct ar_packet packet = ar_management_packet(mad, 0);
    const struct ar_frame frame = ar_packet_build(&packet, head);
    const struct ar_address back = way_back(address);

    if (!ar_proxy_is_local(proxy, &address->dgid)) {
        if (proxy->wire)
            ar_proxy_transmit(proxy, address, &frame, 1);
        return true;
    }

    struct ar_proxy_client *client = find_addressee(proxy, address, message);
    if (client) {
        ar_proxy_deliver(proxy, client, address, &frame);
        ar_proxy_session_hear(proxy, client, &back, message);
    }
    return client;
}

static void send_own(struct ar_proxy *proxy, const struct ar_address *address,
                     const struct ar_cm_message *message)
{
    uint8_t mad[AR_MAD_BYTES];

    ar_cm_message_encode(message, mad);
    dispatch(proxy, address, message, mad);
}

/* A peer takes a second request from one QP as the end of its first connection. */
static bool may_name_qp(const struct ar_proxy *proxy, const struct ar_proxy_client *sender,
                        uint32_t qpn)
{
    const struct ar_proxy_client *owner = ar_proxy_owner(proxy, qpn);

    return !owner || ar_proxy_are_kin(owner, sender);
}

static bool speaks_for_itself(struct ar_proxy *proxy, const struct ar_proxy_client *sender,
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

static void answer_stray(struct ar_proxy *proxy, const struct letter *letter)
{
    const struct ar_address back = way_back(&letter->address);
    struct ar_cm_message answer;

    if (ar_cm_answer_stray(&letter->message, AR_CM_REJECT_NO_LISTENER, &answer))
        send_own(proxy, &back, &answer);
}

/* A MAD from the wire goes no further if its address has gone meanwhile. */
static bool is_acceptable(struct ar_proxy *proxy, struct letter *letter)
{
    return ar_cm_message_decode(letter->mad, AR_MAD_BYTES, &letter->message) &&
           (letter->sender
                ? speaks_for_itself(proxy, letter->sender, &letter->address, &letter->message)
                : ar_proxy_is_local(proxy, &letter->address.dgid));
}

static void route_letter(struct ar_proxy *proxy, struct letter *letter, uint64_t now_ns)
{
    struct ar_proxy_account *account = account_of(proxy, letter->sender);
    const bool accepted = is_acceptable(proxy, letter);

    ar_list_remove(&letter->node);
    account->queued_mads--;
    account->counters[accepted ? AR_PROXY_CM_MESSAGES : AR_PROXY_REFUSED_PACKETS]++;
    if (accepted && letter->sender)
        ar_proxy_session_say(proxy, letter->sender, &letter->address, &letter->message);
    if (accepted && !dispatch(proxy, &letter->address, &letter->message, letter->mad)) {
        if (ar_cm_is_request(&letter->message) && proxy->early_count < MAX_EARLY_REQUESTS) {
            letter->deadline_ns = now_ns + LISTENER_GRACE_NS;
            proxy->early_count++;
            ar_list_append(&proxy->early_requests, &letter->node);
            return;
        }
        answer_stray(proxy, letter);
    }
    free(letter);
}

uint64_t ar_proxy_retry_requests(struct ar_proxy *proxy, uint64_t now_ns)
{
    uint64_t deadline_ns = AR_NEVER;

    ar_list_for_each(struct letter, letter, &proxy->early_requests, node) {
        if (ar_proxy_is_local(proxy, &letter->address.dgid) &&
            !dispatch(proxy, &letter->address, &letter->message, letter->mad)) {
            if (now_ns < letter->deadline_ns) {
                deadline_ns = ar_min(deadline_ns, letter->deadline_ns);
                continue;
            }
            answer_stray(proxy, letter);
        }
        proxy->early_count--;
        ar_list_remove(&letter->node);
        free(letter);
    }
    ar_proxy_publish(proxy);
    return deadline_ns;
}

void ar_proxy_mad_queue(struct ar_proxy *proxy, struct ar_proxy_client *sender,
                        const struct ar_address *address, const uint8_t mad[AR_MAD_BYTES])
{
    struct ar_proxy_account *account = account_of(proxy, sender);
    struct letter *letter = account->queued_mads < MAX_QUEUED_MADS ? malloc(sizeof(*letter)) : NULL;

    if (!letter) {
        account->counters[AR_PROXY_OVERFLOWED_PACKETS]++;
        return;
    }
    letter->sender = sender;
    letter->address = *address;
    memcpy(letter->mad, mad, AR_MAD_BYTES);
    account->queued_mads++;
    ar_list_append(&proxy->mads, &letter->node);
}

size_t ar_proxy_manage(struct ar_proxy *proxy, uint64_t now_ns)
{
    size_t count = 0;

    ar_list_for_each(struct letter, letter, &proxy->mads, node) {
        route_letter(proxy, letter, now_ns);
        if (++count == MADS_PER_TURN)
            break;
    }
    ar_proxy_publish(proxy);
    return count;
}

void ar_proxy_sessions_end(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    struct ar_address address;
    struct ar_cm_message farewell;

    /* Requests of a client that has gone wait for nobody. */
    ar_list_for_each(struct letter, letter, &proxy->mads, node)
        if (letter->sender == client)
            route_letter(proxy, letter, 0);
    ar_list_for_each(struct letter, letter, &proxy->early_requests, node)
        if (letter->sender == client)
            letter->deadline_ns = 0;
    ar_proxy_retry_requests(proxy, proxy->client_count > 1 ? 0 : AR_NEVER);
    while (ar_proxy_session_abandon(client, &address, &farewell))
        send_own(proxy, &address, &farewell);
    ar_proxy_publish(proxy);
}
