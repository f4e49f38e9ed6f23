#include "core/queue/post_queued.h"

#include "core/queue/post.h"
#include "core/queue/qp_state.h"

AR_INLINE int set_data(const struct ar_qp *qp, struct ar_wqe *wqe, const struct ibv_send_wr *wr)
{
    /* Adapters ignore the flag on requests that send no data. */
    if (!(wr->send_flags & IBV_SEND_INLINE) || (ar_wqe_traits(wqe) & AR_OP_RD_ATOMIC))
        return ar_wqe_set_sges(qp, wqe, wr->sg_list, (size_t)wr->num_sge);
    if (ar_unlikely((uint32_t)wr->num_sge > qp->attr.cap.max_send_sge))
        return ar_post_refuse(qp, AR_POST_SGES, (uint64_t)wr->num_sge);
    wqe->flags |= IBV_SEND_INLINE | AR_SEND_UNCOUNTED; /* even with no SGE */
    for (const struct ibv_sge *sge = wr->sg_list; sge != wr->sg_list + wr->num_sge; sge++) {
        const int error = ar_wqe_append_inline(qp, wqe, (void *)(uintptr_t)sge->addr, sge->length);
        if (ar_unlikely(error))
            return error;
    }
    return 0;
}

AR_INLINE int build(const struct ar_qp *qp, struct ar_wqe *wqe, const struct ibv_send_wr *wr,
                    enum ibv_mw_type window_type)
{
    /* ibv_send_wr has no place for a flush's arguments. */
    int error = ar_wqe_begin(qp, wqe, qp->opcodes & ~(1U << AR_WR_FLUSH), wr->opcode, wr->wr_id,
                             wr->send_flags);

    if (ar_unlikely(error))
        return error;
    wqe->imm = wr->imm_data;
    wqe->target = wr->qp_type.xrc.remote_srqn;
    wqe->remote_address = wr->wr.rdma.remote_addr;
    wqe->rkey = wr->wr.rdma.rkey;
    if (ar_unlikely(ar_wqe_traits(wqe) & (AR_OP_ATOMIC | AR_OP_LOCAL))) {
        if (wqe->opcode == IBV_WR_LOCAL_INV)
            return 0;
        if (wqe->opcode == IBV_WR_BIND_MW)
            return ar_wqe_set_bind(qp, wqe, wr->bind_mw.mw, wr->bind_mw.rkey,
                                   &wr->bind_mw.bind_info, window_type);
        wqe->rkey = wr->wr.atomic.rkey;
        wqe->atomic.compare_add = wr->wr.atomic.compare_add;
        wqe->atomic.swap = wr->wr.atomic.swap;
    } else if (qp->type == IBV_QPT_UD) {
        error =
            ar_wqe_set_datagram(qp, wqe, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
    }
    if (!error)
        error = set_data(qp, wqe, wr);
    if (ar_unlikely(wqe->opcode == AR_WR_ATOMIC_WRITE) && !error && wqe->length != 8)
        error = ar_refuse(EINVAL, "QP %#x: an atomic write has 8 bytes, not %u", qp->number,
                          wqe->length);
    return error;
}

static int post(struct ar_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
                enum ibv_mw_type window_type)
{
    struct ar_engine *engine = ar_qp_engine(qp);
    int error = 0;

    if (ar_unlikely(ar_load_acquire(&qp->batch.owner)) &&
        !(engine = ar_sq_enter_after_batch(qp, engine))) {
        *bad_wr = wr;
        return errno;
    }
    if (ar_unlikely(!ar_qp_takes_sends(qp)))
        error = ar_post_refuse(qp, AR_POST_STATE, 0);
    while (wr && !error) {
        error = ar_likely(ar_sq_has_room(qp))
                    ? build(qp, ar_sq_at(&qp->sq, qp->sq.posted), wr, window_type)
                    : ar_post_refuse(qp, AR_POST_FULL, 0);
        if (ar_likely(!error)) {
            qp->sq.posted++;
            wr = wr->next;
        }
    }
    ar_sq_transmit(qp);
    /* A batch of ibv_wr_* calls takes the QP off its path. */
    if (qp->extended)
        ar_qp_choose_path(qp);
    ar_engine_leave(engine);
    if (ar_unlikely(error))
        *bad_wr = wr;
    return ar_result(error);
}

int ar_post_queued(struct ar_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    return post(qp, wr, bad_wr, IBV_MW_TYPE_2);
}

int ar_post_bind(struct ar_qp *qp, struct ibv_send_wr *wr)
{
    struct ibv_send_wr *bad_wr;

    return post(qp, wr, &bad_wr, IBV_MW_TYPE_1);
}
