#include "link/roce/responses.h"

#include <stdlib.h>

#include "core/queue/responder.h"

enum {
    UNCOPIED_BYTES = 16 * 1024,
};

static struct ar_responder_resource *resource_at(const struct ar_responder *responder,
                                                 uint64_t index)
{
    return &responder->resources[index & (responder->resource_slots - 1)];
}

struct ar_responder_resource *ar_responses_add(struct ar_transport *transport,
                                               const struct ar_packet *packet)
{
    struct ar_responder *responder = &transport->responder;

    if (!responder->resources) {
        /* As many as any requester may ask for, so that max_dest_rd_atomic can change in SQD. */
        responder->resource_slots = ar_ceil_pow2(transport->qp->device->limits.rd_atomic);
        responder->resources = calloc(responder->resource_slots, sizeof(*responder->resources));
    }
    if (!responder->resources)
        return NULL;
    if (responder->resource_count - responder->next_resource >= responder->resource_slots) {
        if (!resource_at(responder, responder->next_resource)->sent)
            return NULL;
        /* Only a duplicate waits for it. A requester that lacked the response could not ask more.
         */
        responder->next_resource++;
    }

    const uint8_t wr_opcode = ar_packet_wr_opcode(packet);
    const uint32_t length = wr_opcode == IBV_WR_RDMA_READ ? packet->dma_length : 0;
    struct ar_responder_resource *resource = resource_at(responder, responder->resource_count);
    *resource = (struct ar_responder_resource){
        .psn = packet->psn,
        .packets = ar_packet_count(length, transport->mtu),
        .msn = responder->msn + 1,
        .wr_opcode = wr_opcode,
        .pd_id = transport->qp->target->pd_id,
        .rkey = packet->rkey,
        .length = length,
        .value = packet->address,
    };
    resource->end = resource->packets;
    return resource;
}

void ar_responses_replay(struct ar_transport *transport, const struct ar_packet *packet)
{
    struct ar_responder *responder = &transport->responder;
    const uint64_t known = ar_min(responder->resource_count, responder->resource_slots);

    for (uint64_t age = 1; age <= known; age++) {
        const uint64_t index = responder->resource_count - age;
        struct ar_responder_resource *resource = resource_at(responder, index);
        const uint32_t from = (packet->psn - resource->psn) & AR_PSN_MASK;

        if (from >= resource->packets || resource->wr_opcode != ar_packet_wr_opcode(packet))
            continue;
        resource->from = resource->next = from;
        if (resource->wr_opcode == IBV_WR_RDMA_READ)
            resource->end = ar_min(from + ar_packet_count(packet->dma_length, transport->mtu),
                                   resource->packets);
        responder->next_resource = ar_min(responder->next_resource, index);
        return;
    }
}

static void send_response(struct ar_transport *transport, struct ar_responder_resource *resource,
                          enum ar_operation operation, const void *payload, uint32_t length)
{
    struct ar_packet packet =
        ar_transport_packet(transport, operation, resource->psn + resource->next);

    packet.aeth_syndrome = AR_ACK_WITHOUT_CREDITS;
    packet.msn = resource->msn;
    packet.original = resource->value;
    packet.payload = payload;
    packet.payload_length = length;
    ar_outbox_add(&transport->outbox, &packet);
    resource->sent |= ++resource->next == resource->packets;
}

/* Small responses are copied, so that they can wait in the outbox while later requests write. */
static enum ar_syndrome read_payload(struct ar_transport *transport,
                                     const struct ar_responder_resource *resource, uint32_t length,
                                     uint32_t packets, const uint8_t **data)
{
    struct ar_qp *qp = transport->qp;
    const uint32_t offset = resource->next * transport->mtu;
    const struct ar_read_part part = {resource->value + offset, resource->rkey,
                                      resource->length - offset, resource->pd_id, resource->sent};

    if (length >= UNCOPIED_BYTES) {
        struct ar_buffer buffer;
        const enum ar_syndrome syndrome = ar_responder_open_read(qp, &part, &buffer);

        if (syndrome)
            return syndrome;
        *data = (const uint8_t *)buffer.spans[0].data;
        /* The carrier loads whole words only between an aligned start and an aligned end. */
        if (ar_buffer_is_simple(&buffer) && ((uintptr_t)*data | length) % AR_WORD == 0 &&
            ar_copy_probe(*data, length)) {
            transport->responder.lends_memory = true;
            return AR_ACCEPTED;
        }
    }
    /* This copy must not be older than what earlier reads see. */
    ar_responses_release_memory(transport);

    uint8_t *staged = ar_outbox_stage(&transport->outbox, length, packets);
    *data = staged;
    return staged ? ar_responder_read(qp, &part, staged, length) : AR_OPERATION_ERROR;
}

/* Sends the next packets of a read's response. The key is checked anew each time. */
static enum ar_syndrome send_read(struct ar_transport *transport,
                                  struct ar_responder_resource *resource, uint32_t most)
{
    const uint32_t mtu = transport->mtu;
    const uint32_t packets = ar_min(ar_min(resource->end - resource->next, most),
                                    ar_min(AR_OUTBOX_STAGING_BYTES / mtu, AR_CARRIER_BATCH));
    const uint32_t length =
        ar_min(resource->length - resource->next * mtu, (uint64_t)packets * mtu);
    const uint8_t *data;

    const enum ar_syndrome syndrome = read_payload(transport, resource, length, packets, &data);
    if (syndrome != AR_ACCEPTED)
        return syndrome;
    for (uint32_t i = 0; i < packets; i++)
        send_response(transport, resource,
                      ar_read_response_operation(resource->next == resource->from,
                                                 resource->next + 1 == resource->end),
                      data + (size_t)i * mtu, ar_min(length - i * mtu, mtu));
    return AR_ACCEPTED;
}

static void send_aeth(struct ar_transport *transport, uint32_t psn, uint8_t aeth_syndrome,
                      uint32_t msn)
{
    struct ar_packet packet = ar_transport_packet(transport, AR_ACKNOWLEDGE, psn);

    packet.aeth_syndrome = aeth_syndrome;
    packet.msn = msn;
    ar_outbox_add(&transport->outbox, &packet);
}

static bool send_burst(struct ar_transport *transport, uint32_t allowance, bool minds_room)
{
    struct ar_responder *responder = &transport->responder;
    uint32_t sent = 0;

    while (responder->next_resource < responder->resource_count) {
        struct ar_responder_resource *resource = resource_at(responder, responder->next_resource);
        const uint32_t before = resource->next;

        if (resource->next == resource->end) {
            responder->next_resource++;
        } else if (sent >= allowance || (minds_room && !ar_outbox_has_room(&transport->outbox))) {
            return false;
        } else if (resource->wr_opcode == IBV_WR_RDMA_READ) {
            const enum ar_syndrome syndrome = send_read(transport, resource, allowance - sent);
            if (syndrome == AR_ACCESS_ERROR && resource->sent) {
                /*
                 * A duplicate may have crossed the response, after which the program is free to
                 * deregister. So the QP carries on: only a requester that lacks the data fails.
                 */
                send_aeth(transport, resource->psn + resource->next, AR_NAK_ACCESS, resource->msn);
                resource->next = resource->end;
            } else if (syndrome != AR_ACCEPTED) {
                ar_responses_refuse(transport, resource->psn + resource->next, syndrome);
                return false;
            }
        } else if (resource->wr_opcode == AR_WR_FLUSH ||
                   resource->wr_opcode == AR_WR_ATOMIC_WRITE) {
            send_response(transport, resource, AR_READ_RESPONSE_ONLY, NULL, 0);
        } else {
            send_response(transport, resource, AR_ATOMIC_ACKNOWLEDGE, NULL, 0);
        }
        sent += resource->next - before;
        ar_pace_spend(&responder->pace, resource->next - before);
    }
    return true;
}

void ar_responses_send(struct ar_transport *transport)
{
    send_burst(transport, ar_pace_allowance(&transport->responder.pace), true);
}

void ar_responses_send_all(struct ar_transport *transport)
{
    while (transport->qp && !send_burst(transport, AR_PACE_FULL_PACKETS, false))
        continue;
}

void ar_responses_release_memory(struct ar_transport *transport)
{
    if (transport->responder.lends_memory)
        ar_outbox_send(&transport->outbox);
    transport->responder.lends_memory = false;
}

static void send_syndrome(struct ar_transport *transport, uint32_t psn, uint8_t aeth_syndrome)
{
    send_aeth(transport, psn, aeth_syndrome, transport->responder.msn);
    transport->responder.owed = 0;
    transport->responder.has_unacked = false;
}

void ar_responses_acknowledge(struct ar_transport *transport)
{
    const struct ar_responder *responder = &transport->responder;

    if (responder->owed && responder->next_resource == responder->resource_count)
        send_syndrome(transport,
                      responder->expected_psn - (responder->owed == AR_ACK_WITHOUT_CREDITS),
                      responder->owed);
}

void ar_responses_refuse(struct ar_transport *transport, uint32_t psn, enum ar_syndrome syndrome)
{
    static const uint8_t naks[] = {
        [AR_INVALID_REQUEST] = AR_NAK_INVALID_REQUEST,
        [AR_ACCESS_ERROR] = AR_NAK_ACCESS,
        [AR_OPERATION_ERROR] = AR_NAK_OPERATION,
    };

    transport->responder.next_resource = transport->responder.resource_count;
    send_syndrome(transport, psn, naks[syndrome]);
    transport->qp->xrc.refusal = syndrome;
    ar_responder_refuse(transport->qp, syndrome);
}
