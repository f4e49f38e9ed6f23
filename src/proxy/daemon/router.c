/*
 * The data path: from the clients' rings to the wire or to each other, and from the wire to their
 * rings. A client can rewrite its ring at any moment, so a packet's address and headers are copied
 * before they are judged, and it is the copy that is sent. Only the payload is read in place.
 */
#include <sched.h>

#include "proxy/daemon/proxy.h"

/* Packets of one client and one address, on their way to the wire. */
struct batch {
    struct ar_address address;
    size_t count;
    struct ar_frame frames[AR_CARRIER_BATCH];
    uint8_t heads[AR_CARRIER_BATCH][AR_MAX_HEAD_BYTES];
};

/* One turn of one client. Most packets go where the one before did, and are not judged again. */
struct turn {
    struct ar_proxy *proxy;
    struct ar_proxy_client *client;
    bool has_route;
    bool may_use_route;
    bool is_local;
    uint32_t known_qpn; /* that `peer` is connected to, or UINT32_MAX */
    const struct ar_proxy_client *peer;
    struct batch batch;
};

void ar_proxy_deliver(struct ar_proxy *proxy, struct ar_proxy_client *client,
                      const struct ar_address *address, const struct ar_frame *frame)
{
    uint64_t *counters = client->account.counters;

    if (!ar_ring_put(&client->inbound, address, frame)) {
        counters[AR_PROXY_OVERFLOWED_PACKETS]++;
        return;
    }
    counters[AR_PROXY_RECEIVED_PACKETS]++;
    counters[AR_PROXY_RECEIVED_BYTES] += ar_frame_length(frame);
    if (ar_list_empty(&client->unpublished))
        ar_list_append(&proxy->unpublished, &client->unpublished);
}

void ar_proxy_publish(struct ar_proxy *proxy)
{
    ar_list_for_each(struct ar_proxy_client, client, &proxy->unpublished, unpublished) {
        ar_list_remove(&client->unpublished);
        ar_ring_publish(&client->inbound, client->bell);
    }
}

void ar_proxy_transmit(struct ar_proxy *proxy, const struct ar_address *address,
                       const struct ar_frame *frames, size_t count)
{
    uint64_t *counters = proxy->wire_account.counters;

    proxy->wire->send(proxy->wire, address, frames, count);
    counters[AR_PROXY_SENT_PACKETS] += count;
    for (size_t i = 0; i < count; i++)
        counters[AR_PROXY_SENT_BYTES] += ar_frame_length(&frames[i]);
}

static bool deliver_to_owner(struct ar_proxy *proxy, const struct ar_address *address,
                             const struct ar_frame *frame)
{
    struct ar_proxy_client *owner = ar_proxy_owner(proxy, ar_bth_dest_qpn(frame->head));

    if (!owner || !ar_proxy_device_find(owner->device, &address->dgid))
        return false;
    ar_proxy_deliver(proxy, owner, address, frame);
    return true;
}

static bool is_datagram(const struct ar_packet *packet)
{
    return (packet->opcode & AR_SERVICE_MASK) == AR_SERVICE_UD;
}

static bool is_mad(const struct ar_packet *packet, const struct ar_address *address)
{
    return packet->opcode == (AR_SERVICE_UD | AR_SEND_ONLY) &&
           packet->dest_qpn == AR_MANAGEMENT_QPN && packet->qkey == AR_MANAGEMENT_QKEY &&
           packet->payload_length == AR_MAD_BYTES && !ar_gid_is_multicast(&address->dgid) &&
           !ar_gid_is_multicast(&address->sgid);
}

static void flush(struct turn *turn)
{
    struct batch *batch = &turn->batch;

    if (batch->count)
        ar_proxy_transmit(turn->proxy, &batch->address, batch->frames, batch->count);
    batch->count = 0;
}

static void choose_route(struct turn *turn, const struct ar_address *wanted)
{
    const struct ar_proxy_device *device = turn->client->device;

    flush(turn);
    turn->batch.address = (struct ar_address){
        .sgid = wanted->sgid,
        .dgid = wanted->dgid,
        .flow_label = wanted->flow_label,
        .ifindex = wanted->ifindex,
        .traffic_class = wanted->traffic_class,
        .hop_limit = wanted->hop_limit,
        .is_global = true,
    };
    turn->has_route = true;
    turn->may_use_route = ar_proxy_device_find(device, &wanted->sgid) &&
                          ar_proxy_device_has_interface(device, wanted->ifindex) &&
                          ar_gid_is_ipv4(&wanted->sgid) == ar_gid_is_ipv4(&wanted->dgid);
    turn->is_local = ar_proxy_is_local(turn->proxy, &wanted->dgid);
    turn->known_qpn = UINT32_MAX;
}

static bool is_from_own_qp(struct turn *turn, const struct ar_packet *packet)
{
    const struct ar_proxy_client *client = turn->client;

    if (is_datagram(packet))
        return ar_proxy_owner(turn->proxy, packet->source_qpn) == client &&
               packet->dest_qpn > AR_MANAGEMENT_QPN;
    if (packet->dest_qpn != turn->known_qpn) {
        turn->known_qpn = packet->dest_qpn;
        turn->peer = ar_proxy_peer_of(turn->proxy, &turn->batch.address.dgid, packet->dest_qpn);
    }
    if (!turn->peer || packet->dest_qpn <= AR_MANAGEMENT_QPN ||
        ar_gid_is_multicast(&turn->batch.address.dgid))
        return false;
    /* The process of an XRC SRQ answers for the receive QP, which may be another's. */
    return turn->peer == client ||
           ((packet->opcode & AR_SERVICE_MASK) == AR_SERVICE_XRC &&
            packet->traits & AR_PACKET_RESPONSE && ar_proxy_are_kin(turn->peer, client));
}

/* Returns the counter of its fate. */
static enum ar_proxy_counter forward(struct turn *turn, const struct ar_ring_record *record,
                                     const uint8_t *data)
{
    struct batch *batch = &turn->batch;
    struct ar_packet packet;

    if (!turn->has_route || !ar_same_route(&batch->address, &record->address))
        choose_route(turn, &record->address);

    uint8_t *head = batch->heads[batch->count];
    memcpy(head, data, ar_min(record->length, AR_MAX_HEAD_BYTES));
    __asm__ volatile("" : : "r"(head) : "memory");
    if (!turn->may_use_route || ar_packet_parse(head, record->length, &packet) != AR_PARSED)
        return AR_PROXY_REFUSED_PACKETS;

    const uint32_t head_length = (uint32_t)((const uint8_t *)packet.payload - head);
    const struct ar_frame frame = {head, data + head_length, head_length,
                                   record->length - head_length};
    if (is_mad(&packet, &batch->address))
        ar_proxy_mad_queue(turn->proxy, turn->client, &batch->address, frame.payload);
    else if (!is_from_own_qp(turn, &packet))
        return AR_PROXY_REFUSED_PACKETS;
    else if (!turn->is_local)
        batch->frames[batch->count++] = frame;
    else if (!deliver_to_owner(turn->proxy, &batch->address, &frame))
        return AR_PROXY_UNROUTABLE_PACKETS;
    turn->client->account.counters[AR_PROXY_SENT_BYTES] += record->length;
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
    struct turn turn;
    size_t count = 0;

    if (client->is_broken || !ar_ring_has_more(&client->outbound))
        return 0;
    turn.proxy = proxy;
    turn.client = client;
    turn.has_route = turn.may_use_route = turn.is_local = false;
    turn.known_qpn = UINT32_MAX;
    turn.peer = NULL;
    turn.batch.count = 0;
    for (; count < AR_CARRIER_BATCH; count++) {
        struct ar_ring_record record;
        const uint8_t *data;
        const enum ar_ring_result result = ar_ring_take(&client->outbound, &record, &data);

        if (result == AR_RING_BROKEN)
            evict(proxy, client);
        if (result != AR_RING_PACKET)
            break;
        client->account.counters[forward(&turn, &record, data)]++;
    }
    flush(&turn);
    ar_store_relaxed(&client->outbound.state->reader_cpu, sched_getcpu());
    ar_ring_release(&client->outbound);
    ar_proxy_disconnect_finished(client);
    ar_proxy_publish(proxy);
    return count;
}

bool ar_proxy_drain(struct ar_proxy *proxy, struct ar_proxy_client *client, uint32_t end)
{
    return !serve_client(proxy, client) || ar_ring_has_passed(&client->outbound, end);
}

static bool route_inbound(struct ar_proxy *proxy, const struct ar_inbound *inbound)
{
    const struct ar_frame frame = {.head = inbound->data, .head_length = inbound->length};
    const uint32_t qpn = ar_bth_dest_qpn(inbound->data);
    struct ar_packet packet;

    if (qpn == AR_MULTICAST_QPN)
        return ar_proxy_group_deliver(proxy, inbound->address, &frame);
    /* Packets between clients never take the wire, so this one only poses as such. */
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
    enum {
        /* With many clients sending, the socket would overflow in one round of them. */
        PACKETS_BETWEEN_RECEIVES = 4 * AR_CARRIER_BATCH
    };
    size_t total = 0;
    size_t sent = 0;

    ar_list_for_each(struct ar_proxy_client, client, &proxy->clients, node) {
        sent += serve_client(proxy, client);
        if (sent >= PACKETS_BETWEEN_RECEIVES) {
            total += sent + serve_wire(proxy);
            sent = 0;
        }
    }
    return total + sent + serve_wire(proxy);
}
