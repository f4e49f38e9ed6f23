#include "proxy/daemon/router.h"

#include <sched.h>

#include "base/clock.h"
#include "base/tuning.h"
#include "link/roce/management.h"
#include "proxy/daemon/connections.h"
#include "proxy/daemon/devices.h"
#include "proxy/daemon/groups.h"
#include "proxy/daemon/inbox.h"
#include "proxy/daemon/mad_queue.h"

#define DROPS_PERIOD_NS AR_MS
#define QUIET_NS (2 * AR_MS) /* after which a client is no longer active */
#define DIAL_NS (10 * AR_MS) /* a client's share of new connections is one in this time */

/* One client's share of a round. The checks of an address and a QP are cached within it. */
struct burst {
    struct ar_proxy *proxy;
    struct ar_proxy_client *client;
    struct ar_address address;
    bool has_route;
    bool may_use_route;
    bool is_local;
    uint32_t known_qpn; /* the QP that `peer` is connected to, or UINT32_MAX */
    const struct ar_proxy_client *peer;
    uint64_t sent_packets;
    uint64_t sent_bytes;
    size_t count; /* of packets to `address` that wait for the wire */
    struct ar_frame frames[AR_CARRIER_BATCH];
    uint8_t heads[AR_CARRIER_BATCH][AR_MAX_HEAD_BYTES];
};

static void activate(struct ar_proxy *proxy, struct ar_proxy_client *client, uint64_t now_ns)
{
    client->active_ns = now_ns;
    if (ar_list_empty(&client->active) && !client->is_shut) {
        ar_list_append(&proxy->active, &client->active);
        proxy->active_count++;
    }
}

static void deactivate(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    proxy->active_count -= !ar_list_empty(&client->active);
    ar_list_remove(&client->active);
}

void ar_proxy_activate(struct ar_proxy *proxy, uint32_t index, uint64_t now_ns)
{
    if (proxy->by_index[index])
        activate(proxy, proxy->by_index[index], now_ns);
}

void ar_proxy_shut_ring(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    client->is_shut = true;
    deactivate(proxy, client);
}

/* `sender` is NULL for the wire. */
static bool deliver_to_owner(struct ar_proxy *proxy, struct ar_proxy_client *sender,
                             const struct ar_address *address, const struct ar_frame *frame)
{
    struct ar_proxy_client *owner = ar_proxy_owner(proxy, ar_bth_dest_qpn(frame->head));

    if (!owner || !ar_proxy_device_find(owner->device, &address->dgid))
        return false;
    ar_proxy_deliver(proxy, sender, owner, address, frame);
    /* It will soon answer, and a busy data thread is slow to hear a bell. */
    activate(proxy, owner, proxy->round_ns);
    return true;
}

static bool is_mad(const struct ar_packet *packet, const struct ar_address *address)
{
    return packet->opcode == (AR_SERVICE_UD | AR_SEND_ONLY) &&
           packet->dest_qpn == AR_MANAGEMENT_QPN && packet->qkey == AR_MANAGEMENT_QKEY &&
           packet->payload_length == AR_MAD_BYTES && !ar_gid_is_multicast(&address->dgid) &&
           !ar_gid_is_multicast(&address->sgid);
}

static void send_batch(struct burst *burst)
{
    if (!burst->count)
        return;
    ar_proxy_publish(burst->proxy);
    ar_proxy_transmit(burst->proxy, &burst->address, burst->frames, burst->count);
    burst->count = 0;
}

/* A client may call every host at once, but cannot keep the data thread making connections. */
static bool may_reach(struct ar_proxy *proxy, struct ar_proxy_client *client,
                      const struct ar_address *address)
{
    const uint64_t until_ns = ar_max(client->dialled_until_ns, proxy->round_ns) + DIAL_NS;

    if (!proxy->wire->would_connect || !proxy->wire->would_connect(proxy->wire, address))
        return true;
    if (until_ns > proxy->round_ns + (proxy->config.max_hosts + AR_CARRIER_BATCH) * DIAL_NS)
        return false;
    client->dialled_until_ns = until_ns;
    return true;
}

static void choose_route(struct burst *burst, const struct ar_address *wanted)
{
    const struct ar_proxy_device *device = burst->client->device;

    send_batch(burst);
    burst->address = (struct ar_address){
        .sgid = wanted->sgid,
        .dgid = wanted->dgid,
        .flow_label = wanted->flow_label,
        .ifindex = wanted->ifindex,
        .traffic_class = wanted->traffic_class,
        .hop_limit = wanted->hop_limit,
        .is_global = true,
        .is_pinned = wanted->is_pinned,
    };
    burst->has_route = true;
    burst->is_local = ar_proxy_is_local(burst->proxy, &wanted->dgid);
    burst->may_use_route =
        ar_proxy_device_find(device, &wanted->sgid) &&
        ar_proxy_device_has_interface(device, wanted->ifindex) &&
        ar_gid_is_ipv4(&wanted->sgid) == ar_gid_is_ipv4(&wanted->dgid) &&
        (burst->is_local || may_reach(burst->proxy, burst->client, &burst->address));
    burst->known_qpn = UINT32_MAX;
}

static bool is_from_own_qp(struct burst *burst, const struct ar_packet *packet)
{
    const struct ar_proxy_client *client = burst->client;

    if ((packet->opcode & AR_SERVICE_MASK) == AR_SERVICE_UD)
        return ar_proxy_owner(burst->proxy, packet->source_qpn) == client &&
               packet->dest_qpn > AR_MANAGEMENT_QPN;
    if (packet->dest_qpn != burst->known_qpn) {
        burst->known_qpn = packet->dest_qpn;
        burst->peer = ar_proxy_peer_of(burst->proxy, &burst->address.dgid, packet->dest_qpn);
    }
    if (!burst->peer || packet->dest_qpn <= AR_MANAGEMENT_QPN ||
        ar_gid_is_multicast(&burst->address.dgid))
        return false;
    /* An XRC SRQ's process responds for the receive QP, which another process may own. */
    return burst->peer == client || ((packet->opcode & AR_SERVICE_MASK) == AR_SERVICE_XRC &&
                                     packet->traits & AR_PACKET_RESPONSE &&
                                     ar_proxy_same_user_and_netns(burst->peer, client));
}

/* Returns the counter that records what became of the packet. */
static enum ar_proxy_counter
forward(struct burst *burst, const struct ar_packet_ring_record *record, const uint8_t *data)
{
    struct ar_packet packet;

    if (!burst->has_route || !ar_same_route(&burst->address, &record->address))
        choose_route(burst, &record->address);

    uint8_t *head = burst->heads[burst->count];
    memcpy(head, data, ar_min(record->length, AR_MAX_HEAD_BYTES));
    __asm__ volatile("" : : "r"(head) : "memory"); /* the compiler must use the copy */
    if (!burst->may_use_route || ar_packet_parse(head, record->length, &packet) != AR_PARSED)
        return AR_PROXY_REFUSED_PACKETS;

    const uint32_t head_length = (uint32_t)((const uint8_t *)packet.payload - head);
    const struct ar_frame frame = {head, data + head_length, head_length,
                                   record->length - head_length};
    if (is_mad(&packet, &burst->address))
        ar_proxy_mad_queue(burst->proxy, burst->client, &burst->address, frame.payload);
    else if (!is_from_own_qp(burst, &packet))
        return AR_PROXY_REFUSED_PACKETS;
    else if (!burst->is_local)
        burst->frames[burst->count++] = frame;
    else if (!deliver_to_owner(burst->proxy, burst->client, &burst->address, &frame))
        return AR_PROXY_UNROUTABLE_PACKETS;
    return AR_PROXY_SENT_PACKETS;
}

static void look_for_drops(struct ar_proxy *proxy)
{
    if (proxy->round_ns < proxy->counted_drops_ns + DROPS_PERIOD_NS)
        return;

    const uint32_t drops = proxy->wire->count_drops(proxy->wire);
    proxy->wire_overflows += drops != proxy->wire_drops;
    proxy->wire_drops = drops;
    proxy->counted_drops_ns = proxy->round_ns;
}

/* False if the notice breaks a rule. */
static bool take_notice(struct burst *burst, const struct ar_packet_ring_record *record,
                        const uint8_t *data)
{
    struct ar_proxy_notice notice;

    memcpy(&notice, data, sizeof(notice));
    __asm__ volatile("" : : "r"(&notice) : "memory");
    send_batch(burst);
    burst->known_qpn = UINT32_MAX;
    switch (record->kind) {
    case AR_PROXY_CONNECT:
        return ar_proxy_connect(burst->proxy, burst->client, notice.qpn, &record->address.dgid,
                                notice.remote_qpn);
    case AR_PROXY_DISCONNECT:
        return ar_proxy_disconnect(burst->proxy, burst->client, notice.qpn);
    case AR_PROXY_ECHO:
    case AR_PROXY_ECHO_REPLY:
        look_for_drops(burst->proxy);
        return ar_proxy_pass_echo(burst->proxy, burst->client, record->kind, notice);
    default:
        return false;
    }
}

static void take_record(struct burst *burst, const struct ar_packet_ring_record *record,
                        const uint8_t *data)
{
    _Atomic uint64_t *counters = burst->client->account.counters;

    if (ar_unlikely(record->kind != AR_PROXY_PACKET)) {
        if (!take_notice(burst, record, data))
            counters[AR_PROXY_REFUSED_PACKETS]++;
        return;
    }

    const enum ar_proxy_counter fate = forward(burst, record, data);
    if (fate == AR_PROXY_SENT_PACKETS) {
        burst->sent_packets++;
        burst->sent_bytes += record->length;
    } else {
        counters[fate]++;
    }
}

/* The operations thread sees the hang-up, and frees it. */
static void evict(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    ar_log(AR_LOG_WARNING, "dropped process %d: its ring is corrupt", client->credentials.pid);
    ar_proxy_shut_ring(proxy, client);
    proxy->evicted_clients++;
    shutdown(client->socket, SHUT_RDWR);
}

/* A client that sends MADs faster than they are routed waits its turn, and so loses none. */
static size_t serve_client(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    struct burst burst;
    size_t count = 0;

    if (!ar_packet_ring_has_more(&client->outbound) || ar_proxy_mads_are_full(&client->account))
        return 0;
    burst.proxy = proxy;
    burst.client = client;
    burst.has_route = burst.may_use_route = burst.is_local = false;
    burst.known_qpn = UINT32_MAX;
    burst.peer = NULL;
    burst.count = burst.sent_packets = burst.sent_bytes = 0;
    for (; count < AR_CARRIER_BATCH; count++) {
        struct ar_packet_ring_record record;
        const uint8_t *data;
        const enum ar_packet_ring_result result =
            ar_packet_ring_take(&client->outbound, &record, &data);

        if (result == AR_PACKET_RING_BROKEN)
            evict(proxy, client);
        if (result != AR_PACKET_RING_PACKET)
            break;
        take_record(&burst, &record, data);
    }
    send_batch(&burst);
    ar_proxy_publish(proxy);
    ar_store_relaxed(&client->outbound.state->reader_cpu, sched_getcpu());
    if (ar_packet_ring_release(&client->outbound))
        ar_bell_ring(client->bell);
    ar_add_relaxed(&client->account.counters[AR_PROXY_SENT_PACKETS], burst.sent_packets);
    ar_add_relaxed(&client->account.counters[AR_PROXY_SENT_BYTES], burst.sent_bytes);
    return count;
}

bool ar_proxy_drain(struct ar_proxy *proxy, struct ar_proxy_client *client, uint32_t end)
{
    if (client->is_shut)
        return true;
    if (ar_proxy_mads_are_full(&client->account))
        return false;
    return !serve_client(proxy, client) || ar_packet_ring_has_passed(&client->outbound, end);
}

static bool route_inbound(struct ar_proxy *proxy, const struct ar_inbound *inbound)
{
    /* As a payload, since its copy is several times faster than memcpy where words do not align. */
    const struct ar_frame frame = {inbound->data, inbound->data + AR_BTH_BYTES, AR_BTH_BYTES,
                                   inbound->length - AR_BTH_BYTES};
    const uint32_t qpn = ar_bth_dest_qpn(inbound->data);
    struct ar_packet packet;

    if (qpn == AR_MULTICAST_QPN)
        return ar_proxy_group_deliver(proxy, inbound->address, &frame);
    /* Packets between clients never take the wire, so a local source address is forged. */
    if (ar_proxy_is_local(proxy, &inbound->address->sgid))
        return false;
    if (qpn != AR_MANAGEMENT_QPN)
        return deliver_to_owner(proxy, NULL, inbound->address, &frame);
    if (ar_packet_parse(inbound->data, inbound->length, &packet) != AR_PARSED ||
        !is_mad(&packet, inbound->address))
        return false;
    ar_proxy_mad_queue(proxy, NULL, inbound->address, packet.payload);
    return true;
}

static size_t receive_once(struct ar_proxy *proxy)
{
    _Atomic uint64_t *counters = proxy->wire_account.counters;
    const struct ar_inbound *packets;
    const size_t count = proxy->wire ? proxy->wire->receive(proxy->wire, &packets) : 0;

    if (!count)
        return 0;
    if (count >= AR_BACKLOG_PACKETS)
        look_for_drops(proxy);
    for (size_t i = 0; i < count; i++) {
        ar_add_relaxed(&counters[AR_PROXY_RECEIVED_BYTES], packets[i].length);
        if (!route_inbound(proxy, &packets[i]))
            counters[AR_PROXY_UNROUTABLE_PACKETS]++;
    }
    ar_add_relaxed(&counters[AR_PROXY_RECEIVED_PACKETS], count);
    return count;
}

/* An adapter gives one batch at a time. Several make a burst, for which a client is woken once. */
static size_t serve_wire(struct ar_proxy *proxy)
{
    size_t total = 0;
    size_t count;

    do
        total += count = receive_once(proxy);
    while (count >= AR_BACKLOG_PACKETS && total < AR_CARRIER_BATCH);
    ar_proxy_publish(proxy);
    return total;
}

/* False if a record has come meanwhile. */
static bool arm_bell(struct ar_proxy_client *client)
{
    ar_packet_ring_ask_for_bell(&client->outbound);
    return !ar_packet_ring_has_more(&client->outbound);
}

static void set_wire_watched(const struct ar_proxy *proxy, bool watched)
{
    if (proxy->wire && proxy->wire->set_watched)
        proxy->wire->set_watched(proxy->wire, watched);
}

size_t ar_proxy_route(struct ar_proxy *proxy, uint64_t now_ns)
{
    size_t total = 0;
    size_t sent = 0;

    proxy->round_ns = now_ns;
    set_wire_watched(proxy, false);
    ar_list_for_each(struct ar_proxy_client, client, &proxy->active, active) {
        /* Its bell may have said that its own ring has room again. */
        ar_proxy_inbox_flush(client);

        const size_t count = serve_client(proxy, client);
        if (count)
            client->active_ns = now_ns;
        else if (now_ns >= client->active_ns + QUIET_NS && arm_bell(client))
            deactivate(proxy, client);
        /* With many clients sending, the socket would overflow in one round of them. */
        if ((sent += count) >= 4 * AR_CARRIER_BATCH) {
            total += sent + serve_wire(proxy);
            sent = 0;
        }
    }
    return total + sent + serve_wire(proxy);
}

int ar_proxy_prepare_to_sleep(struct ar_proxy *proxy)
{
    int timeout_ms = -1;

    ar_list_for_each(struct ar_proxy_client, client, &proxy->active, active) {
        /* A bell that told of more room may have been silenced since the round looked. */
        ar_proxy_inbox_flush(client);
        if (arm_bell(client))
            continue;
        if (!ar_proxy_mads_are_full(&client->account))
            return 0;
        timeout_ms = 1;
    }
    set_wire_watched(proxy, true);
    return timeout_ms;
}
