/* Completing send requests, which happens in the order of their posting. */
#pragma once

#include "core/queue/qp.h"

static inline struct ar_wqe *ar_sq_at(const struct ar_sq *sq, uint32_t index)
{
    return (struct ar_wqe *)(sq->entries + (size_t)(index & sq->mask) * sq->stride);
}

/* The entry also frees the places of the unsignalled requests before it. */
AR_INLINE void ar_sq_report(struct ar_qp *qp, const struct ar_wqe *wqe, enum ibv_wc_status status)
{
    struct ar_cqe *entry = ar_cq_reserve(qp->send_cq);

    if (ar_unlikely(!entry))
        return;
    entry->wc = (struct ibv_wc){.wr_id = wqe->wr_id,
                                .status = status,
                                .opcode = ar_opcodes[wqe->opcode].wc_opcode,
                                .byte_len = wqe->length,
                                .qp_num = qp->number};
    entry->retired = &qp->sq.retired;
    entry->slots = qp->sq.completed - qp->sq.reported;
    qp->sq.reported = qp->sq.completed;
    ar_cq_commit(qp->send_cq, status != IBV_WC_SUCCESS);
}

/* Tells whoever asked in qp->sq.notices: the link, tag matching, or a drain to SQD. */
AR_COLD void ar_sq_notify(struct ar_qp *qp, const struct ar_wqe *wqe, enum ibv_wc_status status);
AR_COLD void ar_sq_check_drained(struct ar_qp *qp);

/* ar_sq_complete() for a request that `wqe` describes, which need not be in the queue. */
AR_INLINE void ar_sq_complete_as(struct ar_qp *qp, const struct ar_wqe *wqe)
{
    struct ar_engine *engine = ar_qp_engine(qp);

    qp->sq.completed++;
    ar_engine_count(engine, AR_COUNT_SENT_REQUESTS, 1);
    ar_engine_count(engine, AR_COUNT_SENT_BYTES, wqe->length);
    if (wqe->flags & IBV_SEND_SIGNALED)
        ar_sq_report(qp, wqe, IBV_WC_SUCCESS);
    if (ar_unlikely(qp->sq.notices))
        ar_sq_notify(qp, wqe, IBV_WC_SUCCESS);
}

/* The oldest request in flight succeeded. Call ar_sq_transmit() after a run of these. */
AR_INLINE void ar_sq_complete(struct ar_qp *qp)
{
    ar_sq_complete_as(qp, ar_sq_at(&qp->sq, qp->sq.completed));
}

/* The oldest incomplete request gets this status. Nothing else happens to the QP. */
void ar_sq_complete_in_error(struct ar_qp *qp, enum ibv_wc_status status);

/* Completes everything incomplete with IBV_WC_WR_FLUSH_ERR. */
void ar_sq_flush(struct ar_qp *qp);
