#include "link/roce/responder.h"

#include "core/queue/responder.h"
#include "link/roce/responses.h"

static enum ar_syndrome invalid(const struct ar_transport *transport,
                                const struct ar_packet *packet, const char *cause)
{
    const struct ar_qp *qp = transport->qp;

    ar_explain("QP %#x: the packet with opcode %#x, PSN %#x and %u bytes from %s %s (path MTU %u)",
               qp->number, packet->opcode, packet->psn, packet->payload_length,
               ar_gid_text(&qp->address.dgid).text, cause, transport->mtu);
    return AR_INVALID_REQUEST;
}

static enum ar_syndrome deliver(struct ar_transport *transport, const struct ar_packet *packet)
{
    const struct ar_arrival arrival = {
        .opcode = ar_packet_wr_opcode(packet),
        .solicited = packet->solicited,
        .imm = packet->imm,
        .write_length = packet->traits & AR_PACKET_WRITE ? transport->responder.write_length : 0,
    };

    return ar_responder_deliver(transport->qp, &arrival);
}

static enum ar_syndrome take_send(struct ar_transport *transport, const struct ar_packet *packet)
{
    enum ar_syndrome syndrome = AR_ACCEPTED;

    if (packet->traits & AR_PACKET_FIRST)
        syndrome = ar_responder_begin(transport->qp);
    if (syndrome == AR_ACCEPTED && packet->payload_length)
        syndrome = ar_responder_place(transport->qp, packet->payload, packet->payload_length);
    if (syndrome == AR_ACCEPTED && packet->traits & AR_PACKET_LAST)
        syndrome = deliver(transport, packet);
    return syndrome;
}

static enum ar_syndrome take_write(struct ar_transport *transport, const struct ar_packet *packet)
{
    struct ar_responder *responder = &transport->responder;
    const uint32_t length = packet->payload_length;
    enum ar_syndrome syndrome;

    if (packet->traits & AR_PACKET_FIRST) {
        responder->rkey = packet->rkey;
        responder->address = packet->address;
        responder->write_length = responder->write_remaining = packet->dma_length;
    }
    if (packet->traits & AR_PACKET_LAST ? length != responder->write_remaining
                                        : length >= responder->write_remaining)
        return invalid(transport, packet, "does not fit the length of its write");
    if (packet->traits & AR_HAS_IMM && (syndrome = ar_responder_begin(transport->qp)))
        return syndrome;
    syndrome = ar_responder_write(
        transport->qp,
        &(struct ar_write_part){responder->address, responder->rkey, responder->write_remaining,
                                packet->payload, length, packet->traits & AR_PACKET_FIRST,
                                packet->traits & AR_HAS_IMM});
    if (syndrome != AR_ACCEPTED)
        return syndrome;
    responder->address += length;
    responder->write_remaining -= length;
    return packet->traits & AR_HAS_IMM ? deliver(transport, packet) : AR_ACCEPTED;
}

static enum ar_syndrome carry_out(struct ar_transport *transport, const struct ar_packet *packet,
                                  struct ar_responder_resource *resource)
{
    struct ar_qp *qp = transport->qp;
    uint64_t operand =
        resource->wr_opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? packet->compare : packet->swap_add;

    switch (resource->wr_opcode) {
    case IBV_WR_RDMA_READ:
        /* Only check here: responses.c reads the data as it sends it. */
        if (packet->dma_length > qp->device->limits.message_bytes)
            return invalid(transport, packet, "asks for more than the largest message");
        return ar_responder_read(qp,
                                 &(struct ar_read_part){packet->address, packet->rkey,
                                                        packet->dma_length, resource->pd_id, false},
                                 &operand, 0);
    case AR_WR_FLUSH:
        return ar_responder_persist(qp, packet->rkey, packet->address, packet->dma_length,
                                    packet->flush_placement, packet->flush_level);
    case AR_WR_ATOMIC_WRITE:
        if (packet->payload_length != sizeof(operand) || packet->dma_length != sizeof(operand))
            return invalid(transport, packet, "is an atomic write of other than 8 bytes");
        memcpy(&operand, packet->payload, sizeof(operand));
        break;
    default:
        break;
    }
    return ar_responder_atomic(qp, resource->wr_opcode, packet->rkey, packet->address, operand,
                               packet->swap_add, &resource->value);
}

static enum ar_syndrome take_rd_atomic(struct ar_transport *transport,
                                       const struct ar_packet *packet)
{
    struct ar_responder_resource *resource = ar_responses_add(transport, packet);

    if (!resource)
        return invalid(transport, packet, "exceeds the read depth");

    const enum ar_syndrome syndrome = carry_out(transport, packet, resource);
    if (syndrome == AR_ACCEPTED) {
        if (resource->wr_opcode != AR_WR_FLUSH)
            transport->qp->served_bytes +=
                resource->wr_opcode == IBV_WR_RDMA_READ ? packet->dma_length : sizeof(uint64_t);
        transport->responder.resource_count++;
        transport->responder.expected_psn += resource->packets - 1;
    }
    return syndrome;
}

static enum ar_syndrome check_form(const struct ar_transport *transport,
                                   const struct ar_packet *packet)
{
    const struct ar_responder *responder = &transport->responder;
    const uint32_t traits = packet->traits;

    if (!traits)
        return invalid(transport, packet, "is of no known kind");
    if (traits & AR_PACKET_FIRST
            ? responder->message != 0
            : !(responder->message & traits) || packet->srq_number != responder->srq_number)
        return invalid(transport, packet, "cannot follow the one before it");
    if (traits & AR_PACKET_LAST ? packet->payload_length > transport->mtu
                                : packet->payload_length != transport->mtu)
        return invalid(transport, packet, "has the wrong size; do both ends have one path MTU?");
    return AR_ACCEPTED;
}

/* The packet is the one that was expected. */
static enum ar_syndrome execute(struct ar_transport *transport, const struct ar_packet *packet)
{
    struct ar_responder *responder = &transport->responder;
    const uint32_t traits = packet->traits;
    enum ar_syndrome syndrome = check_form(transport, packet);

    if (syndrome == AR_ACCEPTED && traits & AR_HAS_XRCETH)
        syndrome = ar_responder_select_srq(transport->qp, packet->srq_number);
    if (syndrome != AR_ACCEPTED)
        return syndrome;
    if (traits & AR_PACKET_SEND)
        syndrome = take_send(transport, packet);
    else if (traits & AR_PACKET_WRITE)
        syndrome = take_write(transport, packet);
    else
        syndrome = take_rd_atomic(transport, packet);
    if (syndrome != AR_ACCEPTED)
        return syndrome;

    responder->expected_psn = (responder->expected_psn + 1) & AR_PSN_MASK;
    responder->srq_number = packet->srq_number;
    responder->message = traits & AR_PACKET_LAST ? 0 : traits & (AR_PACKET_SEND | AR_PACKET_WRITE);
    responder->msn += !responder->message;
    responder->nak_sent = false;
    return AR_ACCEPTED;
}

/* UC drops a message with a gap and resumes at the next first packet, like rxe's check_psn(). */
static void take_unreliable(struct ar_transport *transport, const struct ar_packet *packet)
{
    struct ar_responder *responder = &transport->responder;
    const bool first = packet->traits & AR_PACKET_FIRST;

    if (packet->psn != responder->expected_psn)
        ar_transport_count(transport, AR_COUNT_OUT_OF_SEQUENCE_PACKETS);
    if (responder->message && (first || packet->psn != responder->expected_psn)) {
        ar_transport_count(transport, AR_COUNT_DROPPED_MESSAGES);
        responder->message = 0;
    }

    const enum ar_syndrome syndrome =
        first || responder->message ? execute(transport, packet) : AR_ACCEPTED;
    responder->expected_psn = (packet->psn + 1) & AR_PSN_MASK;
    if (syndrome != AR_ACCEPTED) {
        responder->message = 0;
        ar_responder_refuse(transport->qp, syndrome);
    }
}

static void owe_nak(struct ar_responder *responder, uint8_t aeth_syndrome, uint32_t psn)
{
    if ((responder->owed & AR_AETH_KIND) != AR_AETH_RNR)
        responder->owed = aeth_syndrome;
    responder->nak_sent = true;
    responder->out_of_sequence_psn = psn;
}

/* One sequence NAK per attempt. A PSN that does not rise shows that the requester went back. */
static void take_out_of_sequence(struct ar_transport *transport, const struct ar_packet *packet)
{
    struct ar_responder *responder = &transport->responder;

    ar_transport_count(transport, AR_COUNT_OUT_OF_SEQUENCE_PACKETS);
    if (!responder->nak_sent || ar_psn_distance(packet->psn, responder->out_of_sequence_psn) <= 0)
        owe_nak(responder, AR_NAK_SEQUENCE, packet->psn);
    responder->out_of_sequence_psn = packet->psn;
}

static void take_duplicate(struct ar_transport *transport, const struct ar_packet *packet)
{
    ar_transport_count(transport, AR_COUNT_DUPLICATE_REQUESTS);
    if (packet->traits & AR_PACKET_RD_ATOMIC)
        ar_responses_replay(transport, packet);
    else if (!transport->responder.owed)
        transport->responder.owed = AR_ACK_WITHOUT_CREDITS;
}

static void take_expected(struct ar_transport *transport, const struct ar_packet *packet)
{
    struct ar_responder *responder = &transport->responder;
    const enum ar_syndrome syndrome = execute(transport, packet);

    if (!transport->qp)
        return;
    if (syndrome == AR_ACCEPTED) {
        responder->has_unacked = !(packet->traits & AR_PACKET_RD_ATOMIC);
        const bool wanted = responder->owed || packet->ack_request;
        responder->owed =
            wanted && !(packet->traits & AR_PACKET_RD_ATOMIC) ? AR_ACK_WITHOUT_CREDITS : 0;
    } else if (syndrome == AR_RNR_NAK) {
        owe_nak(responder, AR_AETH_RNR | transport->qp->attr.min_rnr_timer, packet->psn);
        ar_responder_refuse(transport->qp, syndrome);
    } else {
        /* Send the responses to earlier requests first: after the NAK the QP is in ERR. */
        ar_responses_send_all(transport);
        if (transport->qp)
            ar_responses_refuse(transport, packet->psn, syndrome);
    }
}

void ar_transport_take_request(struct ar_transport *transport, const struct ar_packet *packet)
{
    const int32_t ahead = ar_psn_distance(packet->psn, transport->responder.expected_psn);

    ar_responder_note_request(transport->qp);
    if (!(packet->traits & AR_PACKET_WRITE))
        ar_responder_land(transport->qp);
    if (transport->service == AR_SERVICE_UC) {
        take_unreliable(transport, packet);
        return;
    }
    if (ar_likely(ahead == 0))
        take_expected(transport, packet);
    else if (ahead > 0)
        take_out_of_sequence(transport, packet);
    else
        take_duplicate(transport, packet);

    /* Respond at once, so that a read does not see what later requests write. */
    if (transport->qp && packet->traits & AR_PACKET_RD_ATOMIC && !transport->responder.resume_ns)
        ar_responses_send(transport);
}
