#include "link/roce/requester.h"

#include <netinet/ip.h>

#include "base/clock.h"
#include "base/tuning.h"
#include "link/roce/budget.h"

static void start(struct ar_transport *transport)
{
    struct ar_requester *requester = &transport->requester;
    /* Start above zero, since 0 means no PSN. */
    const uint64_t psn = AR_PSN_MASK + 1 + (transport->qp->attr.sq_psn & AR_PSN_MASK);

    requester->started = true;
    requester->numbered = transport->qp->sq.next;
    requester->acked_psn = requester->send_psn = requester->unsent_psn = psn;
    requester->free_psn = requester->ack_request_psn = psn;
    ar_window_init(&requester->window, transport->mtu);
}

/* Puts the packet in the outbox, with its payload from `buffer`. False if that cannot be read. */
static bool emit(struct ar_transport *transport, struct ar_packet *packet,
                 const struct ar_buffer *buffer, uint64_t offset)
{
    if (packet->payload_length && ar_likely(ar_buffer_is_simple(buffer))) {
        packet->payload = buffer->spans[0].data + offset;
        if (!ar_copy_probe(packet->payload, packet->payload_length))
            return false;
    } else if (packet->payload_length) {
        void *staged = ar_outbox_stage(&transport->outbox, packet->payload_length, 1);

        packet->payload = staged;
        if (!staged || !ar_buffer_gather(buffer, offset, staged, packet->payload_length))
            return false;
    }
    ar_outbox_add(&transport->outbox, packet);
    return true;
}

/* Sends packet `index` of a send or a write. False if its bytes cannot be had. */
static bool send_data(struct ar_transport *transport, const struct ar_wqe *wqe,
                      const struct ar_buffer *buffer, uint32_t index, bool ack_request)
{
    const uint64_t offset = (uint64_t)index * transport->mtu;
    const bool last = wqe->length - offset <= transport->mtu;
    struct ar_packet packet = ar_transport_packet(
        transport, ar_request_operation(wqe->opcode, !index, last), transport->requester.send_psn);

    packet.solicited = last && wqe->flags & IBV_SEND_SOLICITED && wqe->opcode != IBV_WR_RDMA_WRITE;
    packet.ack_request = ack_request;
    packet.srq_number = wqe->target;
    packet.address = wqe->remote_address;
    packet.rkey = wqe->rkey;
    packet.dma_length = wqe->length;
    packet.imm = wqe->imm;
    packet.payload_length = last ? wqe->length - offset : transport->mtu;
    if (transport->service == AR_SERVICE_UD) {
        packet.dest_qpn = wqe->target;
        packet.source_qpn = transport->qp->number;
        /* A Q_Key with its top bit set (a controlled one) means the QP's own. */
        packet.qkey = wqe->rkey >> 31 ? transport->qp->attr.qkey : wqe->rkey;
    }
    return emit(transport, &packet, buffer, offset);
}

static bool within_pace(struct ar_transport *transport, uint32_t bytes, uint64_t now_ns)
{
    struct ar_requester *requester = &transport->requester;

    if (now_ns >= requester->burst_ns + AR_UNRELIABLE_BURST_PERIOD_NS) {
        requester->burst_ns = now_ns;
        requester->burst_bytes = 0;
    }
    if (requester->burst_bytes >= AR_UNRELIABLE_BURST_BYTES) {
        requester->resume_ns = requester->burst_ns + AR_UNRELIABLE_BURST_PERIOD_NS;
        return false;
    }
    if (!ar_outbox_has_room(&transport->outbox)) {
        requester->resume_ns = now_ns + AR_UNRELIABLE_BURST_PERIOD_NS;
        return false;
    }
    requester->burst_bytes += ar_max(bytes, AR_WINDOW_LEAST_PACKET_BYTES);
    return true;
}

static enum ar_send_result send_unreliably(struct ar_transport *transport, const struct ar_wqe *wqe,
                                           const struct ar_buffer *buffer, uint64_t now_ns)
{
    struct ar_requester *requester = &transport->requester;
    const uint32_t packets = ar_packet_count(wqe->length, transport->mtu);

    if (requester->numbered != transport->qp->sq.next) {
        requester->numbered = transport->qp->sq.next;
        requester->sent_of_message = 0;
    }
    if (transport->service == AR_SERVICE_UD) {
        struct ar_address address = wqe->address;

        /* No CNP can answer a datagram, so it must not invite a mark. */
        address.traffic_class &= ~IPTOS_ECN_MASK;
        ar_outbox_set_address(&transport->outbox, &address);
    }
    for (; requester->sent_of_message < packets; requester->sent_of_message++) {
        if (!within_pace(transport, ar_min(wqe->length, transport->mtu), now_ns))
            return AR_SEND_BLOCKED;
        if (!send_data(transport, wqe, buffer, requester->sent_of_message, false))
            return AR_SEND_FAULT;
        requester->send_psn++;
    }
    ar_transport_count(transport, AR_COUNT_WIRE_REQUESTS);
    return AR_SEND_COMPLETE;
}

static void number_request(struct ar_transport *transport, struct ar_wqe *wqe)
{
    struct ar_requester *requester = &transport->requester;

    requester->numbered = transport->qp->sq.next + 1;
    wqe->link_scratch[0] = requester->free_psn;
    wqe->link_scratch[1] = requester->numbered_rd_atomics;
    requester->free_psn = ar_request_end_psn(transport, wqe);
    if (ar_request_is_rd_atomic(wqe))
        requester->numbered_rd_atomics += ar_packet_count(
            requester->free_psn - ar_request_first_psn(wqe), ar_read_part_packets(transport));
    ar_transport_count(transport, AR_COUNT_WIRE_REQUESTS);
}

/* Accounts for a sent packet that takes `psns` PSNs: a read request takes one for each response. */
static void advance(struct ar_transport *transport, uint32_t psns, bool ack_request,
                    uint64_t now_ns)
{
    struct ar_requester *requester = &transport->requester;

    if (requester->acked_psn == requester->unsent_psn)
        ar_requester_restart_timeout(requester, now_ns);
    requester->activity_ns = now_ns;
    requester->needs_ack_request = !ack_request;
    if (ack_request)
        requester->ack_request_psn = requester->send_psn;
    if (requester->send_psn < requester->unsent_psn) {
        ar_transport_count(transport, AR_COUNT_RETRANSMITTED_PACKETS);
    } else if (!requester->timed_psn) {
        requester->timed_psn = requester->send_psn;
        requester->timed_ns = now_ns;
    }
    requester->send_psn += psns;
    requester->unsent_psn = ar_max(requester->unsent_psn, requester->send_psn);
}

/* A tail probe is always admitted, even if the window has shrunk since. */
static bool window_admits(struct ar_requester *requester, uint32_t psns)
{
    const uint64_t in_flight = requester->send_psn - requester->acked_psn;

    if (!in_flight || in_flight + psns <= requester->window.packets ||
        requester->send_psn + 1 == requester->tail_probe_end_psn)
        return true;
    requester->window.was_full = true;
    return false;
}

/* What the next `psns` packets of a request, or of its response, take of a socket's buffer. */
static uint64_t cost_of(const struct ar_transport *transport, const struct ar_wqe *wqe,
                        uint64_t psns)
{
    const uint64_t offset =
        (transport->requester.send_psn - ar_request_first_psn(wqe)) * transport->mtu;

    return ar_min(wqe->length - offset, psns * transport->mtu) + psns * AR_PACKET_OVERHEAD_BYTES;
}

/* What the send queue could use, if its later requests are like this one. */
static uint32_t backlog_of(const struct ar_transport *transport, const struct ar_wqe *wqe)
{
    const struct ar_sq *sq = &transport->qp->sq;
    const uint64_t left = ar_request_end_psn(transport, wqe) - transport->requester.send_psn;
    const uint64_t later = sq->posted - sq->next - 1;

    return ar_min(cost_of(transport, wqe, left) + later * (wqe->length + AR_PACKET_OVERHEAD_BYTES),
                  UINT32_MAX);
}

/* Pays for `psns` packets. If it cannot, an answer or the QP's turn will bring it back here. */
static bool afford(struct ar_transport *transport, const struct ar_wqe *wqe, uint32_t psns,
                   uint64_t now_ns)
{
    const struct ar_requester *requester = &transport->requester;
    struct ar_share *share = &transport->share;
    const uint32_t bytes = cost_of(transport, wqe, psns);
    const bool awaits_answer = requester->send_psn != requester->acked_psn;

    if (requester->send_psn + 1 != requester->tail_probe_end_psn) {
        if (awaits_answer && !ar_outbox_has_room(&transport->outbox))
            return false;
        if (share->credit_bytes < bytes && share->remote &&
            !ar_budget_take(share, bytes, backlog_of(transport, wqe), awaits_answer, now_ns))
            return false;
    }
    ar_budget_spend(share, bytes, psns);
    return true;
}

/* An ACK costs system calls, so AckReq is set only each quarter window, and at a burst's end. */
static enum ar_send_result send_message(struct ar_transport *transport, const struct ar_wqe *wqe,
                                        const struct ar_buffer *buffer, uint64_t now_ns)
{
    struct ar_requester *requester = &transport->requester;
    const uint64_t end_psn = ar_request_end_psn(transport, wqe);
    const uint32_t quarter = requester->window.packets / 4;

    /* Waiting for room keeps a message, or a good part of it, in one batch. */
    if (requester->send_psn < end_psn &&
        !window_admits(requester, ar_min(end_psn - requester->send_psn, quarter)))
        return AR_SEND_BLOCKED;
    while (requester->send_psn < end_psn) {
        if (!window_admits(requester, 1) || !afford(transport, wqe, 1, now_ns))
            return AR_SEND_BLOCKED;

        const uint64_t psn = requester->send_psn;
        const bool ack_request = psn - requester->ack_request_psn >= quarter;
        if (!send_data(transport, wqe, buffer, psn - ar_request_first_psn(wqe), ack_request))
            return AR_SEND_FAULT;
        advance(transport, 1, ack_request, now_ns);
    }
    return AR_SEND_IN_FLIGHT;
}

/* Asks for `psns` packets of the response, from packet `index` on. */
static bool send_rd_atomic(struct ar_transport *transport, const struct ar_wqe *wqe,
                           const struct ar_buffer *buffer, uint32_t index, uint32_t psns)
{
    const uint64_t offset = (uint64_t)index * transport->mtu;
    struct ar_packet packet = ar_transport_packet(
        transport, ar_request_operation(wqe->opcode, true, true), transport->requester.send_psn);

    packet.ack_request = true;
    packet.srq_number = wqe->target;
    packet.address = wqe->remote_address + offset;
    packet.rkey = wqe->rkey;
    switch (wqe->opcode) {
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        packet.swap_add = wqe->atomic.swap;
        packet.compare = wqe->atomic.compare_add;
        break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        packet.swap_add = wqe->atomic.compare_add;
        break;
    case AR_WR_FLUSH:
        packet.dma_length = wqe->flush.length;
        packet.flush_placement = wqe->flush.placement;
        packet.flush_level = wqe->flush.level;
        break;
    case AR_WR_ATOMIC_WRITE:
        packet.dma_length = packet.payload_length = sizeof(uint64_t);
        break;
    default:
        packet.dma_length = ar_min(wqe->length - offset, (uint64_t)psns * transport->mtu);
    }
    return emit(transport, &packet, buffer, 0);
}

static enum ar_send_result send_rd_atomics(struct ar_transport *transport, const struct ar_wqe *wqe,
                                           const struct ar_buffer *buffer, uint64_t now_ns)
{
    struct ar_requester *requester = &transport->requester;
    const uint64_t end_psn = ar_request_end_psn(transport, wqe);
    const uint32_t part = ar_read_part_packets(transport);
    const uint32_t depth = ar_max(transport->qp->attr.max_rd_atomic, 1);

    while (requester->send_psn < end_psn) {
        const uint32_t index = requester->send_psn - ar_request_first_psn(wqe);
        const uint32_t psns = ar_min(part - index % part, end_psn - requester->send_psn);
        const uint64_t ordinal = wqe->link_scratch[1] + index / part;

        if (ordinal - requester->finished_rd_atomics >= depth || !window_admits(requester, psns) ||
            !afford(transport, wqe, psns, now_ns))
            return AR_SEND_BLOCKED;
        if (!send_rd_atomic(transport, wqe, buffer, index, psns))
            return AR_SEND_FAULT;
        advance(transport, psns, true, now_ns);
    }
    return AR_SEND_IN_FLIGHT;
}

enum ar_send_result ar_requester_send(struct ar_transport *transport, struct ar_wqe *wqe,
                                      const struct ar_buffer *buffer, uint64_t now_ns)
{
    struct ar_requester *requester = &transport->requester;

    if (ar_unlikely(!requester->started))
        start(transport);
    if (ar_unlikely(requester->resume_ns)) {
        if (now_ns < requester->resume_ns)
            return AR_SEND_BLOCKED;
        requester->resume_ns = 0;
        ar_requester_restart_timeout(requester, now_ns);
    }
    if (!ar_qp_is_reliable(transport->qp))
        return send_unreliably(transport, wqe, buffer, now_ns);
    /* One that comes again although it was acknowledged is to be carried out anew. */
    if (!ar_position_before(transport->qp->sq.next, requester->numbered) ||
        requester->acked_psn == requester->free_psn)
        number_request(transport, wqe);
    return ar_request_is_rd_atomic(wqe) ? send_rd_atomics(transport, wqe, buffer, now_ns)
                                        : send_message(transport, wqe, buffer, now_ns);
}

void ar_requester_end_burst(struct ar_transport *transport)
{
    struct ar_requester *requester = &transport->requester;

    if (!requester->needs_ack_request)
        return;
    requester->needs_ack_request = false;
    requester->ack_request_psn = requester->send_psn - 1;
    ar_outbox_request_ack(&transport->outbox);
}

void ar_requester_slow_down(struct ar_transport *transport, uint64_t now_ns)
{
    struct ar_requester *requester = &transport->requester;

    if (ar_qp_is_reliable(transport->qp))
        ar_window_shrink(&requester->window, requester->acked_psn, requester->unsent_psn);
    else
        requester->resume_ns = now_ns + AR_UNRELIABLE_BURST_PERIOD_NS;
}
