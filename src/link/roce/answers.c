/*
 * Everything a responder sends, in the order of the requests. The latest fetches are remembered:
 * asked again, a read is read again, but an atomic gets its old result.
 */
#include <stdlib.h>

#include "link/roce/responder.h"

enum {
    BURST_PACKETS = 256,
    UNCOPIED_BYTES = 16 * 1024,
};

static struct ar_answer *answer_at(const struct ar_wire_responder *responder, uint64_t index)
{
    return &responder->answers[index & (responder->answer_slots - 1)];
}

struct ar_answer *ar_answers_add(struct ar_transport *transport, const struct ar_packet *packet)
{
    struct ar_wire_responder *responder = &transport->responder;

    if (!responder->answers) {
        /* As many as any requester may ask for, so that max_dest_rd_atomic can change in SQD. */
        responder->answer_slots = ar_ceil_pow2(ar_limits.rd_atomic);
        responder->answers = calloc(responder->answer_slots, sizeof(*responder->answers));
    }
    if (!responder->answers ||
        responder->answer_count - responder->unanswered >= responder->answer_slots)
        return NULL;

    const uint8_t wr_opcode = ar_packet_wr_opcode(packet);
    const uint32_t length = wr_opcode == IBV_WR_RDMA_READ ? packet->dma_length : 0;
    struct ar_answer *answer = answer_at(responder, responder->answer_count);
    *answer = (struct ar_answer){
        .psn = packet->psn,
        .packets = ar_packet_count(length, transport->mtu),
        .msn = responder->msn + 1,
        .wr_opcode = wr_opcode,
        .pd_id = transport->qp->pd_id,
        .rkey = packet->rkey,
        .length = length,
        .value = packet->address,
    };
    answer->end = answer->packets;
    return answer;
}

void ar_answers_repeat(struct ar_transport *transport, const struct ar_packet *packet)
{
    struct ar_wire_responder *responder = &transport->responder;
    const uint64_t known = ar_min(responder->answer_count, responder->answer_slots);

    for (uint64_t age = 1; age <= known; age++) {
        const uint64_t index = responder->answer_count - age;
        struct ar_answer *answer = answer_at(responder, index);
        const uint32_t from = (packet->psn - answer->psn) & AR_PSN_MASK;

        if (from >= answer->packets || answer->wr_opcode != ar_packet_wr_opcode(packet))
            continue;
        answer->from = answer->next = from;
        if (answer->wr_opcode == IBV_WR_RDMA_READ)
            answer->end =
                ar_min(from + ar_packet_count(packet->dma_length, transport->mtu), answer->packets);
        responder->unanswered = ar_min(responder->unanswered, index);
        return;
    }
}

static void send_response(struct ar_transport *transport, struct ar_answer *answer,
                          enum ar_operation operation, const void *payload, uint32_t length)
{
    struct ar_packet packet = ar_transport_packet(transport, operation, answer->psn + answer->next);

    packet.syndrome = AR_ACK_WITHOUT_CREDITS;
    packet.msn = answer->msn;
    packet.original = answer->value;
    packet.payload = payload;
    packet.payload_length = length;
    ar_outbox_add(&transport->outbox, &packet);
    answer->sent |= ++answer->next == answer->packets;
}

/* Small responses are copied, so that several leave together yet none shows a later write. */
static enum ar_verdict fetch_bytes(struct ar_transport *transport, const struct ar_answer *answer,
                                   uint32_t length, uint32_t packets, const uint8_t **data)
{
    struct ar_qp *qp = transport->qp;
    const uint32_t offset = answer->next * transport->mtu;
    const uint64_t address = answer->value + offset;
    const uint32_t remaining = answer->length - offset;

    if (length >= UNCOPIED_BYTES) {
        struct ar_buffer buffer;
        const enum ar_verdict verdict =
            ar_responder_open_read(qp, answer->rkey, address, remaining, &buffer);

        *data = verdict ? NULL : (const uint8_t *)buffer.spans[0].data;
        /* The carrier loads whole words only from an aligned start. */
        if (verdict || (ar_buffer_is_simple(&buffer) && (uintptr_t)*data % AR_WORD == 0 &&
                        ar_copy_probe(*data, length)))
            return verdict;
    }

    uint8_t *staged = ar_outbox_stage(&transport->outbox, length, packets);
    *data = staged;
    return staged ? ar_responder_read(qp, answer->rkey, address, remaining, staged, length)
                  : AR_OPERATION_ERROR;
}

/* Sends the next packets of a read's response. The key is checked anew each time. */
static enum ar_verdict send_read(struct ar_transport *transport, struct ar_answer *answer)
{
    const uint32_t mtu = transport->mtu;
    const uint32_t packets =
        ar_min(answer->end - answer->next, ar_min(AR_OUTBOX_STAGING_BYTES / mtu, AR_CARRIER_BATCH));
    const uint32_t length = ar_min(answer->length - answer->next * mtu, (uint64_t)packets * mtu);
    const uint32_t pd_id = transport->qp->pd_id;
    const uint8_t *data;

    /* An XRC QP's domain is that of the latest request's SRQ, which may be another by now. */
    transport->qp->pd_id = answer->pd_id;
    const enum ar_verdict verdict = fetch_bytes(transport, answer, length, packets, &data);
    transport->qp->pd_id = pd_id;
    if (verdict != AR_ACCEPTED)
        return verdict;
    for (uint32_t i = 0; i < packets; i++)
        send_response(transport, answer,
                      ar_read_response_operation(answer->next == answer->from,
                                                 answer->next + 1 == answer->end),
                      data + (size_t)i * mtu, ar_min(length - i * mtu, mtu));
    if (length >= UNCOPIED_BYTES)
        ar_outbox_flush(&transport->outbox);
    return AR_ACCEPTED;
}

/*
 * A repeat may have crossed the response, after which the program is free to let the memory go. So
 * the QP carries on. Only a requester that still lacks the response heeds the NAK.
 */
static void refuse_repeat(struct ar_transport *transport, struct ar_answer *answer)
{
    struct ar_packet packet =
        ar_transport_packet(transport, AR_ACKNOWLEDGE, answer->psn + answer->next);

    packet.syndrome = AR_NAK_ACCESS;
    packet.msn = answer->msn;
    ar_outbox_add(&transport->outbox, &packet);
    answer->next = answer->end;
}

bool ar_answers_send(struct ar_transport *transport)
{
    struct ar_wire_responder *responder = &transport->responder;
    uint32_t sent = 0;

    while (responder->unanswered < responder->answer_count) {
        struct ar_answer *answer = answer_at(responder, responder->unanswered);
        const uint32_t before = answer->next;

        if (answer->next == answer->end) {
            responder->unanswered++;
        } else if (sent >= BURST_PACKETS) {
            return false;
        } else if (answer->wr_opcode == IBV_WR_RDMA_READ) {
            const enum ar_verdict verdict = send_read(transport, answer);
            if (verdict == AR_ACCESS_ERROR && answer->sent) {
                refuse_repeat(transport, answer);
            } else if (verdict != AR_ACCEPTED) {
                ar_answers_refuse(transport, answer->psn + answer->next, verdict);
                return false;
            }
        } else if (answer->wr_opcode == AR_WR_FLUSH || answer->wr_opcode == AR_WR_ATOMIC_WRITE) {
            send_response(transport, answer, AR_READ_RESPONSE_ONLY, NULL, 0);
        } else {
            send_response(transport, answer, AR_ATOMIC_ACKNOWLEDGE, NULL, 0);
        }
        sent += answer->next - before;
    }
    return true;
}

static void send_syndrome(struct ar_transport *transport, uint32_t psn, uint8_t syndrome)
{
    struct ar_packet packet = ar_transport_packet(transport, AR_ACKNOWLEDGE, psn);

    packet.syndrome = syndrome;
    packet.msn = transport->responder.msn;
    ar_outbox_add(&transport->outbox, &packet);
    transport->responder.owed = 0;
    transport->responder.is_ahead = false;
}

void ar_answers_acknowledge(struct ar_transport *transport)
{
    const struct ar_wire_responder *responder = &transport->responder;

    if (responder->owed && responder->unanswered == responder->answer_count)
        send_syndrome(transport,
                      responder->expected_psn - (responder->owed == AR_ACK_WITHOUT_CREDITS),
                      responder->owed);
}

void ar_answers_refuse(struct ar_transport *transport, uint32_t psn, enum ar_verdict verdict)
{
    static const uint8_t naks[] = {
        [AR_INVALID_REQUEST] = AR_NAK_INVALID_REQUEST,
        [AR_ACCESS_ERROR] = AR_NAK_ACCESS,
        [AR_OPERATION_ERROR] = AR_NAK_OPERATION,
    };

    transport->responder.unanswered = transport->responder.answer_count;
    send_syndrome(transport, psn, naks[verdict]);
    transport->qp->refusal = verdict;
    ar_responder_refuse(transport->qp, verdict);
}
