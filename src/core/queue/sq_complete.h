/* Completing send requests, which happens in the order of their posting. */
#pragma once

#include "core/queue/qp.h"

static inline struct ar_wqe *ar_sq_at(const struct ar_sq *sq, uint32_t index)
{
    return (struct ar_wqe *)(sq->entries + (size_t)(index & sq->mask) * sq->stride);
}

/* What a completion needs of its request, which may never have been in the queue. */
struct ar_sent {
    uint64_t wr_id;
    enum ibv_wc_opcode opcode;
    uint32_t length;
};

AR_INLINE struct ar_sent ar_wqe_sent(const struct ar_wqe *wqe)
{
    return (struct ar_sent){wqe->wr_id, ar_opcodes[wqe->opcode].wc_opcode, wqe->length};
}

AR_INLINE void ar_sent_fill(struct ibv_wc *wc, const struct ar_qp *qp, struct ar_sent sent,
                            enum ibv_wc_status status)
{
    *wc = (struct ibv_wc){.wr_id = sent.wr_id,
                          .status = status,
                          .opcode = sent.opcode,
                          .byte_len = sent.length,
                          .qp_num = qp->number};
}

/* A completion also frees the places of the unsignalled requests before it. */
AR_INLINE uint32_t ar_sq_take_slots(struct ar_sq *sq)
{
    const uint32_t slots = sq->completed - sq->reported;

    sq->reported = sq->completed;
    return slots;
}

AR_INLINE void ar_sq_report(struct ar_qp *qp, struct ar_sent sent, enum ibv_wc_status status)
{
    struct ar_cq *cq = qp->send_cq;
    struct ar_cqe *entry = ar_cq_reserve(cq);

    if (ar_unlikely(!entry))
        return;
    ar_sent_fill(&entry->wc, qp, sent, status);
    entry->retired = &qp->sq.retired;
    entry->slots = ar_sq_take_slots(&qp->sq);
    ar_cq_commit(cq, status != IBV_WC_SUCCESS);
}

AR_INLINE void ar_sq_count_success(struct ar_qp *qp, uint32_t length)
{
    struct ar_engine *engine = ar_qp_engine(qp);

    qp->sq.completed++;
    if (ar_unlikely(length > qp->mtu_bytes))
        qp->sq.psn_offset += ar_qp_count_packets(qp, length) - 1;
    ar_engine_count(engine, AR_COUNT_SENT_REQUESTS, 1);
    ar_engine_count(engine, AR_COUNT_SENT_BYTES, length);
}

/* For the QP's path: a request has succeeded while it was being posted. */
AR_INLINE void ar_sq_succeed(struct ar_qp *qp, struct ar_sent sent, uint32_t flags)
{
    ar_sq_count_success(qp, sent.length);
    if (flags & IBV_SEND_SIGNALED)
        ar_sq_report(qp, sent, IBV_WC_SUCCESS);
}

AR_COLD void ar_sq_check_drained(struct ar_qp *qp);

/* The rest of ar_sq_complete() if qp->sq.notices names the link, tag matching, or a drain. */
AR_COLD void ar_sq_announce(struct ar_qp *qp, const struct ar_wqe *wqe);

/* The oldest request in flight succeeded. Call ar_sq_transmit() after a run of these. */
AR_INLINE void ar_sq_complete(struct ar_qp *qp)
{
    const struct ar_wqe *wqe = ar_sq_at(&qp->sq, qp->sq.completed);

    ar_sq_count_success(qp, wqe->length);
    if (ar_unlikely(qp->sq.notices)) {
        ar_sq_announce(qp, wqe);
    } else if (wqe->flags & IBV_SEND_SIGNALED) {
        if (ar_cq_has_sink(qp->send_cq))
            ar_sent_fill(ar_cq_sink(qp->send_cq, &qp->sq.retired, ar_sq_take_slots(&qp->sq)), qp,
                         ar_wqe_sent(wqe), IBV_WC_SUCCESS);
        else
            ar_sq_report(qp, ar_wqe_sent(wqe), IBV_WC_SUCCESS);
    }
}

static inline bool ar_sq_may_release(const struct ar_sq *sq)
{
    return sq->held && (!(sq->notices & AR_SQ_KEEPING) ||
                        ar_position_before(sq->completed - sq->held, sq->first_kept));
}

/* Reports the oldest of the requests that are held. */
void ar_sq_release(struct ar_qp *qp);
/* The newest of them are incomplete again. */
void ar_sq_take_back_held(struct ar_qp *qp, uint32_t count);
/* For a QP that is about to fail: those whose ACKs are lost are incomplete again. */
void ar_sq_settle_held(struct ar_qp *qp);

/* The oldest incomplete request gets this status. Nothing else happens to the QP. */
void ar_sq_complete_in_error(struct ar_qp *qp, enum ibv_wc_status status);

/* Completes everything incomplete with IBV_WC_WR_FLUSH_ERR. */
void ar_sq_flush(struct ar_qp *qp);
