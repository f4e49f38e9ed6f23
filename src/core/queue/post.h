/* The steps that build a send request, shared by ibv_post_send and the ibv_wr_* calls. */
#pragma once

#include "core/queue/sq.h"
#include "core/queue/sq_complete.h"

enum ar_post_fault {
    AR_POST_STATE,
    AR_POST_OPCODE,
    AR_POST_FLAGS,
    AR_POST_FULL,
    AR_POST_SGES,
    AR_POST_INLINE,
};

/* Explains, and returns the errno value. `value` is the offending one. */
AR_COLD int ar_post_refuse(const struct ar_qp *qp, enum ar_post_fault fault, uint64_t value);

static inline bool ar_qp_takes_sends(const struct ar_qp *qp)
{
    return qp->state >= IBV_QPS_RTS;
}

AR_INLINE void ar_wqe_open(const struct ar_qp *qp, struct ar_wqe *wqe, uint32_t opcode,
                           uint64_t wr_id, uint32_t flags)
{
    wqe->wr_id = wr_id;
    wqe->opcode = (uint8_t)opcode;
    wqe->flags = (uint8_t)((flags & ~(uint32_t)IBV_SEND_INLINE) | qp->forced_flags);
    wqe->sge_count = 0;
    wqe->length = 0;
}

AR_INLINE int ar_wqe_begin(const struct ar_qp *qp, struct ar_wqe *wqe, uint32_t allowed_opcodes,
                           uint32_t opcode, uint64_t wr_id, uint32_t flags)
{
    const uint32_t known =
        IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;

    if (ar_unlikely(opcode >= AR_WR_OPCODE_COUNT || !(allowed_opcodes >> opcode & 1)))
        return ar_post_refuse(qp, AR_POST_OPCODE, opcode);
    if (ar_unlikely(flags & ~known))
        return ar_post_refuse(qp, AR_POST_FLAGS, flags);
    ar_wqe_open(qp, wqe, opcode, wr_id, flags);
    return 0;
}

/* An atomic moves eight bytes, however long its buffer. */
static inline bool ar_wqe_is_atomic(const struct ar_wqe *wqe)
{
    return (ar_wqe_traits(wqe) & AR_OP_ATOMIC) || wqe->opcode == AR_WR_ATOMIC_WRITE;
}

AR_INLINE int ar_wqe_set_sges(const struct ar_qp *qp, struct ar_wqe *wqe,
                              const struct ibv_sge *list, size_t count)
{
    uint64_t length = 0;

    if (ar_unlikely(count > qp->max_sges[wqe->opcode]))
        return ar_post_refuse(qp, AR_POST_SGES, count);
    for (size_t i = 0; i < count; i++)
        length += list[i].length;
    ar_copy_sges(wqe->sges, list, (uint32_t)count);
    wqe->sge_count = (uint16_t)count;
    wqe->length = ar_unlikely(ar_wqe_is_atomic(wqe)) ? 8 : (uint32_t)ar_min(length, UINT32_MAX);
    return 0;
}

AR_INLINE int ar_wqe_append_inline(const struct ar_qp *qp, struct ar_wqe *wqe, const void *data,
                                   size_t length)
{
    if (ar_unlikely(length > qp->attr.cap.max_inline_data - wqe->length ||
                    (ar_wqe_traits(wqe) & AR_OP_RD_ATOMIC)))
        return ar_post_refuse(qp, AR_POST_INLINE, length + wqe->length);
    if (length)
        ar_copy((char *)wqe->sges + wqe->length, data, length);
    wqe->length += (uint32_t)length;
    wqe->flags |= IBV_SEND_INLINE | AR_SEND_UNCOUNTED;
    return 0;
}

int ar_wqe_set_datagram(const struct ar_qp *qp, struct ar_wqe *wqe, struct ibv_ah *ah, uint32_t qpn,
                        uint32_t qkey);
int ar_wqe_set_bind(const struct ar_qp *qp, struct ar_wqe *wqe, const struct ibv_mw *mw,
                    uint32_t rkey, const struct ibv_mw_bind_info *info, enum ibv_mw_type type);

/* Enters the QP's engine once no other thread is between ibv_wr_start and ibv_wr_complete. */
struct ar_engine *ar_sq_enter_after_batch(const struct ar_qp *qp, struct ar_engine *engine);

AR_INLINE struct ar_engine *ar_sq_enter(const struct ar_qp *qp)
{
    struct ar_engine *engine = ar_engine_enter(&qp->member);

    return ar_likely(engine && !ar_load_acquire(&qp->batch.owner))
               ? engine
               : ar_sq_enter_after_batch(qp, engine);
}
