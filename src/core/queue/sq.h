/* The send queue, as a link sees it: requests leave in order, and complete in order. */
#pragma once

#include "core/queue/qp.h"

/* Whether every request before the one at `next` has completed. */
static inline bool ar_sq_is_caught_up(const struct ar_sq *sq)
{
    return sq->next == sq->completed;
}

static inline uint32_t ar_sq_room(const struct ar_qp *qp)
{
    return qp->attr.cap.max_send_wr - (qp->sq.posted - ar_retired_count(&qp->sq.retired));
}

/* For one more request. It reads what pollers write only when it has to. */
AR_INLINE bool ar_sq_has_room(struct ar_qp *qp)
{
    struct ar_sq *sq = &qp->sq;

    if (ar_likely(sq->end != sq->posted))
        return true;
    sq->end = sq->posted + ar_sq_room(qp);
    return sq->end != sq->posted;
}

/* Offers waiting requests to their link. Not from inside that link's `send` or `end_burst`. */
void ar_sq_transmit(struct ar_qp *qp);

/* The PSN that the request at `next` would start with, not yet cut to 24 bits. */
uint32_t ar_sq_next_psn(const struct ar_qp *qp);

/* The request at `next` is faulty. It fails now, or when ar_sq_transmit() comes to it again. */
void ar_sq_fault(struct ar_qp *qp, enum ibv_wc_status status);

/*
 * The oldest incomplete request failed, sent or not; the caller explains why. The QP goes to ERR,
 * which detaches the link, or for UC and UD to SQE. Not from inside `send` or `end_burst`.
 */
void ar_sq_fail(struct ar_qp *qp, enum ibv_wc_status status);

/* The oldest incomplete request got an RNR NAK, and will be sent again. Explains an endless wait.
 */
void ar_sq_note_rnr_retry(struct ar_qp *qp);

/* Goes back, so that the next ar_sq_transmit() starts with the oldest incomplete request. */
static inline void ar_sq_rewind(struct ar_qp *qp)
{
    qp->sq.next = qp->sq.completed;
}

/* Puts part of a read's or an atomic's result in place. Returns a status for ar_sq_fail(). */
enum ibv_wc_status ar_sq_place_response(struct ar_qp *qp, const struct ar_wqe *wqe, uint64_t offset,
                                        const void *data, size_t length);

AR_INLINE uint32_t ar_wqe_local_access(const struct ar_wqe *wqe)
{
    return ar_wqe_traits(wqe) & AR_OP_RD_ATOMIC ? IBV_ACCESS_LOCAL_WRITE : 0;
}

/* As a request with inline data is sent, which may be more than once. */
AR_INLINE void ar_sq_count_inline(const struct ar_qp *qp, struct ar_wqe *wqe)
{
    if (wqe->flags & AR_SEND_UNCOUNTED) {
        wqe->flags &= (uint8_t)~AR_SEND_UNCOUNTED;
        ar_engine_count(ar_qp_engine(qp), AR_COUNT_INLINE_REQUESTS, 1);
    }
}
