/* The send queue, as a link sees it: requests leave in order, and complete in order. */
#pragma once

#include "core/buffer.h"
#include "core/qp.h"

enum ar_opcode_trait {
    AR_OP_SENDS = 1 << 0,  /* the data goes into a receive */
    AR_OP_WRITES = 1 << 1, /* the data goes to a remote address */
    AR_OP_READS = 1 << 2,
    AR_OP_ATOMIC = 1 << 3,
    AR_OP_IMM = 1 << 4,
    AR_OP_INVALIDATES = 1 << 5,
    AR_OP_LOCAL = 1 << 6, /* never reaches a link */
    /* An atomic write (its eight bytes are the buffer) and a flush have none of these. */
    AR_OP_FETCHES = AR_OP_READS | AR_OP_ATOMIC,
};

struct ar_opcode {
    const char *name;
    uint8_t traits;
    uint8_t wc_opcode;
    uint16_t transports; /* a bit for each enum ibv_qp_type */
    uint32_t ops_flag;   /* its IBV_QP_EX_WITH_* */
};

extern const struct ar_opcode ar_opcodes[AR_WR_OPCODE_COUNT];

static inline uint8_t ar_wqe_traits(const struct ar_wqe *wqe)
{
    return ar_opcodes[wqe->opcode].traits;
}

static inline struct ar_wqe *ar_sq_at(const struct ar_sq *sq, uint32_t index)
{
    return (struct ar_wqe *)(sq->entries + (size_t)(index & sq->mask) * sq->stride);
}

/* Whether every request before the one at `next` has completed. */
static inline bool ar_sq_is_caught_up(const struct ar_sq *sq)
{
    return sq->next == sq->completed;
}

/* Offers waiting requests to their link. Not from inside that link's `send` or `flush`. */
void ar_sq_transmit(struct ar_qp *qp);

/* The request at `next` is faulty. It fails now, or when ar_sq_transmit() comes to it again. */
void ar_sq_fault(struct ar_qp *qp, enum ibv_wc_status status);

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

AR_COLD void ar_sq_check_drained(struct ar_qp *qp);

/* As below, where `wqe` describes the request, and need not be in the queue. */
AR_INLINE void ar_sq_complete_as(struct ar_qp *qp, const struct ar_wqe *wqe)
{
    struct ar_engine *engine = ar_qp_engine(qp);

    qp->sq.completed++;
    ar_engine_count(engine, AR_COUNT_SENT_REQUESTS, 1);
    ar_engine_count(engine, AR_COUNT_SENT_BYTES, wqe->length);
    if (wqe->flags & IBV_SEND_SIGNALED)
        ar_sq_report(qp, wqe, IBV_WC_SUCCESS);
    if (ar_unlikely(qp->sq.draining))
        ar_sq_check_drained(qp);
}

/* The oldest request in flight succeeded. Call ar_sq_transmit() after a run of these. */
AR_INLINE void ar_sq_complete(struct ar_qp *qp)
{
    ar_sq_complete_as(qp, ar_sq_at(&qp->sq, qp->sq.completed));
}

/*
 * The oldest incomplete request failed, sent or not; the caller explains why. The QP goes to ERR,
 * which detaches the link, or for UC and UD to SQE. Not from inside `send` or `flush`.
 */
void ar_sq_fail(struct ar_qp *qp, enum ibv_wc_status status);

/* Goes back, so that the next ar_sq_transmit() starts with the oldest incomplete request. */
static inline void ar_sq_rewind(struct ar_qp *qp)
{
    qp->sq.next = qp->sq.completed;
}

/* Puts part of a read's or an atomic's result in place. Returns a status for ar_sq_fail(). */
enum ibv_wc_status ar_sq_place_response(struct ar_qp *qp, const struct ar_wqe *wqe, uint64_t offset,
                                        const void *data, size_t length);

/* Completes everything incomplete with IBV_WC_WR_FLUSH_ERR. */
void ar_sq_flush(struct ar_qp *qp);
