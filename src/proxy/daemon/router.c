#include "proxy/daemon/router.h"

#include <sched.h>

#include "link/roce/management.h"
#include "proxy/daemon/connections.h"
#include "proxy/daemon/devices.h"
#include "proxy/daemon/groups.h"
#include "proxy/daemon/manager.h"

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
    size_t count; /* of packets to `address` that wait for the wire */
    struct ar_frame frames[AR_CARRIER_BATCH];
    uint8_t heads[AR_CARRIER_BATCH][AR_MAX_HEAD_BYTES];
};

static bool deliver_to_owner(struct ar_proxy *proxy, const struct ar_address *address,
                             const struct ar_frame *frame)
{
    struct ar_proxy_client *owner = ar_proxy_owner(proxy, ar_bth_dest_qpn(frame->head));

    if (!owner || !ar_proxy_device_find(owner->device, &address->dgid))
        return false;
    ar_proxy_deliver(proxy, owner, address, frame);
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
    if (burst->count)
        ar_proxy_transmit(burst->proxy, &burst->address, burst->frames, burst->count);
    burst->count = 0;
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
    burst->may_use_route = ar_proxy_device_find(device, &wanted->sgid) &&
                           ar_proxy_device_has_interface(device, wanted->ifindex) &&
                           ar_gid_is_ipv4(&wanted->sgid) == ar_gid_is_ipv4(&wanted->dgid);
    burst->is_local = ar_proxy_is_local(burst->proxy, &wanted->dgid);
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
    else if (!deliver_to_owner(burst->proxy, &burst->address, &frame))
        return AR_PROXY_UNROUTABLE_PACKETS;
    burst->client->account.counters[AR_PROXY_SENT_BYTES] += record->length;
    return AR_PROXY_SENT_PACKETS;
}

/* The operations thread sees the hang-up, and frees it. */
static void evict(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    ar_log(AR_LOG_WARNING, "dropped process %d: its ring is corrupt", client->credentials.pid);
    client->is_broken = true;
    proxy->evicted_clients++;
    shutdown(client->socket, SHUT_RDWR);
}

static size_t serve_client(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    struct burst burst;
    size_t count = 0;

    if (client->is_broken || !ar_packet_ring_has_more(&client->outbound))
        return 0;
    burst.proxy = proxy;
    burst.client = client;
    burst.has_route = burst.may_use_route = burst.is_local = false;
    burst.known_qpn = UINT32_MAX;
    burst.peer = NULL;
    burst.count = 0;
    for (; count < AR_CARRIER_BATCH; count++) {
        struct ar_packet_ring_record record;
        const uint8_t *data;
        const enum ar_packet_ring_result result =
            ar_packet_ring_take(&client->outbound, &record, &data);

        if (result == AR_PACKET_RING_BROKEN)
            evict(proxy, client);
        if (result != AR_PACKET_RING_PACKET)
            break;
        client->account.counters[forward(&burst, &record, data)]++;
    }
    send_batch(&burst);
    ar_store_relaxed(&client->outbound.state->reader_cpu, sched_getcpu());
    ar_packet_ring_release(&client->outbound);
    ar_proxy_disconnect_finished(client);
    ar_proxy_publish(proxy);
    return count;
}

bool ar_proxy_drain(struct ar_proxy *proxy, struct ar_proxy_client *client, uint32_t end)
{
    return !serve_client(proxy, client) || ar_packet_ring_has_passed(&client->outbound, end);
}

static bool route_inbound(struct ar_proxy *proxy, const struct ar_inbound *inbound)
{
    const struct ar_frame frame = {.head = inbound->data, .head_length = inbound->length};
    const uint32_t qpn = ar_bth_dest_qpn(inbound->data);
    struct ar_packet packet;

    if (qpn == AR_MULTICAST_QPN)
        return ar_proxy_group_deliver(proxy, inbound->address, &frame);
    /* Packets between clients never take the wire, so a local source address is forged. */
    if (ar_proxy_is_local(proxy, &inbound->address->sgid))
        return false;
    if (qpn != AR_MANAGEMENT_QPN)
        return deliver_to_owner(proxy, inbound->address, &frame);
    if (ar_packet_parse(inbound->data, inbound->length, &packet) != AR_PARSED ||
        !is_mad(&packet, inbound->address) || !ar_proxy_is_local(proxy, &inbound->address->dgid))
        return false;
    ar_proxy_mad_queue(proxy, NULL, inbound->address, packet.payload);
    return true;
}

static size_t serve_wire(struct ar_proxy *proxy)
{
    uint64_t *counters = proxy->wire_account.counters;
    const struct ar_inbound *packets;
    const size_t count = proxy->wire ? proxy->wire->receive(proxy->wire, &packets) : 0;

    for (size_t i = 0; i < count; i++) {
        counters[AR_PROXY_RECEIVED_BYTES] += packets[i].length;
        counters[AR_PROXY_UNROUTABLE_PACKETS] += !route_inbound(proxy, &packets[i]);
    }
    counters[AR_PROXY_RECEIVED_PACKETS] += count;
    ar_proxy_publish(proxy);
    return count;
}

size_t ar_proxy_route(struct ar_proxy *proxy)
{
    size_t total = 0;
    size_t sent = 0;

    ar_list_for_each(struct ar_proxy_client, client, &proxy->clients, node) {
        sent += serve_client(proxy, client);
        /* With many clients sending, the socket would overflow in one round of them. */
        if (sent >= 4 * AR_CARRIER_BATCH) {
            total += sent + serve_wire(proxy);
            sent = 0;
        }
    }
    return total + sent + serve_wire(proxy);
}
