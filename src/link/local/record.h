/* The steps that put a request into the ring, for path.c and request.c. */
#pragma once

#include "link/local/bell.h"
#include "link/local/local_qp.h"
#include "link/local/wake.h"

_Static_assert((int)AR_RECORD_SIGNALED == IBV_SEND_SIGNALED &&
                   (int)AR_RECORD_SOLICITED == IBV_SEND_SOLICITED,
               "a request's flags go into its record as they are");

/* The flags of a record that starts its request, ends it, or both. */
AR_INLINE uint8_t ar_record_flags(const struct ar_wqe *wqe, bool is_first, bool is_last)
{
    return (is_first ? AR_RECORD_FIRST : 0) |
           (wqe->flags & (IBV_SEND_SOLICITED | (is_last ? IBV_SEND_SIGNALED : 0)));
}

/* Call after writing the body, since the peer is polling the header's cache line. */
AR_INLINE void ar_record_fill(struct ar_record *record, const struct ar_local_qp *local_qp,
                              const struct ar_ring_pair *pair, uint8_t opcode, uint8_t flags,
                              uint32_t body_bytes, uint32_t remaining)
{
    record->header.opcode = opcode;
    record->header.flags = local_qp->flags | flags;
    record->header.length = (uint16_t)body_bytes;
    record->qpns = local_qp->qpns;
    record->header.ack = pair->requests_in.head;
    record->header.remaining = remaining;
}

AR_INLINE void ar_record_commit(struct ar_record *record, struct ar_local_qp *local_qp,
                                struct ar_ring_pair *pair, struct ar_wqe *wqe, bool is_first,
                                uint32_t body_bytes)
{
    const uint32_t position = pair->requests_out.tail;

    if (is_first)
        wqe->link_scratch[0] = position;
    ar_ring_commit(&pair->requests_out, record, body_bytes);
    local_qp->flags &= (uint8_t)~AR_RECORD_RESUME;
    if (!ar_ring_pair_is_watched(pair))
        ar_wake_for_request(pair, position);
}

/* After a request's last record. `is_message`: it takes a receive. */
AR_INLINE enum ar_send_result ar_request_finish(struct ar_qp *qp, struct ar_local_qp *local_qp,
                                                struct ar_ring_pair *pair, const struct ar_wqe *wqe,
                                                bool is_message)
{
    const uint32_t end = pair->requests_out.tail;

    if (is_message)
        local_qp->message_end = end;
    ar_engine_count(ar_ring_pair_engine(pair), AR_COUNT_RING_REQUESTS, 1);
    if (ar_unlikely(!(local_qp->flags & AR_RECORD_RELIABLE))) {
        local_qp->last_end = end;
        return AR_SEND_COMPLETE;
    }

    struct ar_outstanding *outstanding =
        &pair->outstanding[pair->end_outstanding++ % AR_RING_LINES];
    outstanding->qp = qp;
    outstanding->end = end;
    if (!is_message && pair->was_written && pair->watched && wqe->opcode == IBV_WR_RDMA_WRITE)
        pair->answer_by_ns = pair->answer_by_ns ?: ar_now_ns() + AR_ANSWER_NS;
    else if (wqe->flags & IBV_SEND_SIGNALED)
        pair->signalled_end = end;
    if (!is_message)
        pair->was_written = false;
    if (ar_unlikely(!pair->watched)) {
        ar_ring_pair_await(pair);
        /* For these it matters when the completion is made, and not only when it is polled. */
        if (qp->send_cq->stamps || qp->sq.notices)
            ar_ring_pair_starve(pair);
    }
    return AR_SEND_IN_FLIGHT;
}
