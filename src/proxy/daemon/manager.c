#include "proxy/daemon/manager.h"

#include <stdlib.h>

#include "base/clock.h"
#include "cm/protocol/bind_key.h"
#include "cm/protocol/state_machine.h"
#include "link/roce/management.h"
#include "proxy/daemon/devices.h"
#include "proxy/daemon/inbox.h"
#include "proxy/daemon/mad_queue.h"
#include "proxy/daemon/ports.h"
#include "proxy/daemon/sessions.h"
#include "proxy/daemon/teardowns.h"

/*
 * rdma_listen takes round trips to the proxy, where a kernel takes microseconds. A REQ waits this
 * long, or a server that invites its peer just before it listens would lose the race.
 */
#define LISTENER_GRACE_NS (200 * AR_MS)

enum {
    SERVICE_TIMEOUT = 24, /* 69 s, as in Linux's cma.c */
    MADS_PER_BURST = 32,
    MAX_EARLY_REQUESTS = 256,
    TAG_SHIFT = 32 - AR_CM_TAG_BITS,
};

/* What became of a message. */
enum fate {
    PASSED,
    UNCLAIMED, /* its address is local, but no client takes it */
    OVERDUE,   /* as AR_PROXY_OVERDUE */
};

static struct ar_proxy_account *account_of(struct ar_proxy *proxy, struct ar_proxy_client *sender)
{
    return sender ? &sender->account : &proxy->wire_account;
}

static struct ar_proxy_client *owner_of_id(const struct ar_proxy *proxy, uint32_t id)
{
    return proxy->by_index[(id >> TAG_SHIFT) / AR_DEVICE_BLOCKS % AR_PROXY_INDEXES];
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

/* The listener would have to ask for this, on a thread that must not wait for us. */
static uint8_t mtu_of_way_back(struct ar_proxy *proxy, const struct ar_proxy_device *device,
                               const struct ar_address *address)
{
    const struct ar_gid *source = ar_proxy_device_find(device, &address->dgid);
    struct ar_address back = reverse_path(proxy, address);
    struct ar_ip_route route;

    back.ifindex = ar_gid_is_link_local(&back.sgid) ? back.ifindex : source->ifindex;
    back.is_pinned &= source->leads_out != 0;
    return (uint8_t)(proxy->find_route(&back, &route) ? device->netifs.mtu : route.mtu);
}

static enum fate give(struct ar_proxy *proxy, struct ar_proxy_client *client,
                      struct ar_address address, const struct ar_cm_message *message,
                      const struct ar_frame *frame)
{
    const struct ar_address back = reverse_path(proxy, &address);
    const enum ar_proxy_mad_class class = ar_proxy_session_classify(proxy, client, &back, message);

    if (class == AR_PROXY_UNREAD || class == AR_PROXY_OVERDUE)
        return class == AR_PROXY_OVERDUE ? OVERDUE : PASSED;
    if (message->type == AR_CM_REQ && message->mtu > client->device->netifs.mtu)
        address.return_mtu = mtu_of_way_back(proxy, client->device, &address);
    if (ar_proxy_deliver_mad(client, &address, frame, class == AR_PROXY_NEEDED))
        ar_proxy_session_received(proxy, client, &back, message);
    return PASSED;
}

static enum fate dispatch(struct ar_proxy *proxy, const struct ar_address *address,
                          const struct ar_cm_message *message, const uint8_t *mad)
{
    uint8_t head[AR_MAX_HEAD_BYTES];
    const struct ar_packet packet = ar_management_packet(mad, 0);
    const struct ar_frame frame = ar_packet_build(&packet, head);

    if (!ar_proxy_is_local(proxy, &address->dgid)) {
        if (proxy->wire)
            ar_proxy_transmit_mad(proxy, address, &frame);
        return PASSED;
    }

    struct ar_proxy_client *client = find_recipient(proxy, address, message);
    return client ? give(proxy, client, *address, message, &frame) : UNCLAIMED;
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

static void reject_unclaimed(struct ar_proxy *proxy, const struct ar_proxy_mad *queued)
{
    const struct ar_address back = reverse_path(proxy, &queued->address);
    struct ar_cm_message answer;

    if (ar_cm_answer_stray(&queued->message, AR_CM_REJECT_NO_LISTENER, &answer))
        send_message(proxy, &back, &answer);
}

/* A kernel sends this for a process that is stopped, and the peer then waits for minutes. */
static void ask_for_patience(struct ar_proxy *proxy, const struct ar_proxy_mad *queued)
{
    const struct ar_address back = reverse_path(proxy, &queued->address);
    const struct ar_cm_message *message = &queued->message;

    send_message(proxy, &back,
                 &(struct ar_cm_message){
                     .type = AR_CM_MRA,
                     .transaction = message->transaction,
                     .local_id = message->remote_id,
                     .remote_id = message->local_id,
                     .subject = message->type == AR_CM_REQ ? AR_CM_ABOUT_REQ : AR_CM_ABOUT_REP,
                     .service_timeout = SERVICE_TIMEOUT,
                 });
}

static bool is_acceptable(struct ar_proxy *proxy, struct ar_proxy_mad *queued)
{
    if (!ar_cm_message_decode(queued->mad, AR_MAD_BYTES, &queued->message))
        return false;
    if (queued->sender)
        return is_own_message(proxy, queued->sender, &queued->address, &queued->message);
    ar_proxy_teardown_heard(proxy, &queued->address, &queued->message);
    return ar_proxy_is_local(proxy, &queued->address.dgid);
}

static void route_mad(struct ar_proxy *proxy, struct ar_proxy_mad *queued, uint64_t now_ns)
{
    const bool accepted = is_acceptable(proxy, queued);

    account_of(proxy, queued->sender)
        ->counters[accepted ? AR_PROXY_CM_MESSAGES : AR_PROXY_REFUSED_PACKETS]++;
    if (accepted && queued->sender)
        ar_proxy_session_sent(proxy, queued->sender, &queued->address, &queued->message);

    const enum fate fate =
        accepted ? dispatch(proxy, &queued->address, &queued->message, queued->mad) : PASSED;
    if (fate == UNCLAIMED && ar_cm_is_request(&queued->message) &&
        proxy->early_count < MAX_EARLY_REQUESTS) {
        queued->deadline_ns = now_ns + LISTENER_GRACE_NS;
        proxy->early_count++;
        ar_list_append(&proxy->early_requests, &queued->node);
        return;
    }
    if (fate == UNCLAIMED)
        reject_unclaimed(proxy, queued);
    else if (fate == OVERDUE)
        ask_for_patience(proxy, queued);
    free(queued);
}

static void forget_request(struct ar_proxy *proxy, struct ar_proxy_mad *queued)
{
    proxy->early_count--;
    ar_list_remove(&queued->node);
    free(queued);
}

/* Without a new port, only those whose time is up are looked at. Returns the next deadline. */
static uint64_t retry_requests(struct ar_proxy *proxy, uint64_t now_ns)
{
    const bool has_new_port = atomic_exchange(&proxy->has_new_port, false);
    uint64_t deadline_ns = AR_NEVER;

    ar_list_for_each(struct ar_proxy_mad, queued, &proxy->early_requests, node) {
        if (!has_new_port && now_ns < queued->deadline_ns)
            return queued->deadline_ns;
        if (ar_proxy_is_local(proxy, &queued->address.dgid) &&
            dispatch(proxy, &queued->address, &queued->message, queued->mad) == UNCLAIMED) {
            if (now_ns < queued->deadline_ns) {
                deadline_ns = ar_min(deadline_ns, queued->deadline_ns);
                continue;
            }
            reject_unclaimed(proxy, queued);
        }
        forget_request(proxy, queued);
    }
    return deadline_ns;
}

uint64_t ar_proxy_manage(struct ar_proxy *proxy, uint64_t now_ns)
{
    size_t count = 0;

    for (struct ar_proxy_mad *queued; count < MADS_PER_BURST && (queued = ar_proxy_mad_next(proxy));
         count++)
        route_mad(proxy, queued, now_ns);

    const uint64_t requests_ns = retry_requests(proxy, now_ns);
    const uint64_t teardowns_ns = ar_proxy_teardowns_send(proxy, now_ns);
    return count == MADS_PER_BURST ? now_ns : ar_min(requests_ns, teardowns_ns);
}

void ar_proxy_cm_client_lost(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    struct ar_address address;
    struct ar_cm_message teardown;

    for (struct ar_proxy_mad *queued; (queued = ar_proxy_mad_take(proxy, &client->account));)
        route_mad(proxy, queued, 0);
    ar_list_for_each(struct ar_proxy_mad, queued, &proxy->early_requests, node)
        if (queued->sender == client)
            forget_request(proxy, queued);
    /* The wire may close with the last client, and no rejection could be sent then. */
    if (proxy->client_count == 1)
        retry_requests(proxy, AR_NEVER);
    while (ar_proxy_session_abandon(client, &address, &teardown))
        if (ar_proxy_is_local(proxy, &address.dgid) ||
            !ar_proxy_teardown_add(proxy, &address, &teardown))
            send_message(proxy, &address, &teardown);
}
