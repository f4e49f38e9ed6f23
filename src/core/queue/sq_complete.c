#include "core/queue/sq_complete.h"

#include "core/queue/events.h"

void ar_sq_check_drained(struct ar_qp *qp)
{
    if (qp->sq.completed - qp->sq.held != qp->sq.drain_end)
        return;
    qp->sq.notices &= (uint8_t)~AR_SQ_DRAINING;
    if (qp->attr.en_sqd_async_notify)
        ar_raise_qp_event(qp, IBV_EVENT_SQ_DRAINED);
}

static void notify(struct ar_qp *qp, const struct ar_wqe *wqe, enum ibv_wc_status status)
{
    if (qp->sq.notices & AR_SQ_LINK)
        qp->link->completed(qp, wqe, status);
    if (qp->sq.notices & AR_SQ_INTERNAL) {
        qp->sq.reported = qp->sq.completed;
        ar_retired_set(&qp->sq.retired, qp->sq.completed);
        qp->recv_ops->sent(qp, wqe, status);
    }
    if ((qp->sq.notices & AR_SQ_DRAINING) && status == IBV_WC_SUCCESS)
        ar_sq_check_drained(qp);
}

void ar_sq_announce(struct ar_qp *qp, const struct ar_wqe *wqe)
{
    const bool holds = qp->sq.notices & (AR_SQ_HOLDING | AR_SQ_KEEPING);

    qp->sq.held += holds;
    if (!holds && (wqe->flags & IBV_SEND_SIGNALED))
        ar_sq_report(qp, ar_wqe_sent(wqe), IBV_WC_SUCCESS);
    notify(qp, wqe, IBV_WC_SUCCESS);
    if (holds)
        qp->link->release_held(qp, false);
}

void ar_sq_release(struct ar_qp *qp)
{
    struct ar_sq *sq = &qp->sq;
    const struct ar_wqe *wqe = ar_sq_at(sq, sq->completed - sq->held--);

    /* Its entry frees no places of the requests after it. */
    sq->completed -= sq->held;
    if (wqe->flags & IBV_SEND_SIGNALED)
        ar_sq_report(qp, ar_wqe_sent(wqe), IBV_WC_SUCCESS);
    sq->completed += sq->held;
    if (sq->notices & AR_SQ_DRAINING)
        ar_sq_check_drained(qp);
}

void ar_sq_take_back_held(struct ar_qp *qp, uint32_t count)
{
    for (; count; count--, qp->sq.held--) {
        const uint32_t length = ar_sq_at(&qp->sq, --qp->sq.completed)->length;

        qp->sq.psn_offset -= ar_qp_count_packets(qp, length) - 1;
    }
}

void ar_sq_settle_held(struct ar_qp *qp)
{
    if (qp->sq.held)
        qp->link->release_held(qp, true);
    ar_sq_take_back_held(qp, qp->sq.held);
}

void ar_sq_complete_in_error(struct ar_qp *qp, enum ibv_wc_status status)
{
    const struct ar_wqe *wqe = ar_sq_at(&qp->sq, qp->sq.completed++);

    qp->sq.psn_offset--;
    if (!(qp->sq.notices & AR_SQ_INTERNAL))
        ar_sq_report(qp, ar_wqe_sent(wqe), status);
    notify(qp, wqe, status);
}

void ar_sq_flush(struct ar_qp *qp)
{
    struct ar_sq *sq = &qp->sq;

    while (sq->completed != sq->posted)
        ar_sq_complete_in_error(qp, IBV_WC_WR_FLUSH_ERR);
    sq->next = sq->posted;
}
