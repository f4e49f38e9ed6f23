#include "core/verbs/post_send.h"

#include "core/queue/post.h"

AR_INLINE int set_data(const struct ar_qp *qp, struct ar_wqe *wqe, const struct ibv_send_wr *wr)
{
    /* Adapters ignore the flag on requests that send no data. */
    if (!(wr->send_flags & IBV_SEND_INLINE) || (ar_wqe_traits(wqe) & AR_OP_RD_ATOMIC))
        return ar_wqe_set_sges(qp, wqe, wr->sg_list, (size_t)wr->num_sge);
    if (ar_unlikely((uint32_t)wr->num_sge > qp->attr.cap.max_send_sge))
        return ar_post_refuse(qp, AR_POST_SGES, (uint64_t)wr->num_sge);
    for (const struct ibv_sge *sge = wr->sg_list; sge != wr->sg_list + wr->num_sge; sge++) {
        const int error = ar_wqe_append_inline(qp, wqe, (void *)(uintptr_t)sge->addr, sge->length);
        if (ar_unlikely(error))
            return error;
    }
    return 0;
}

AR_INLINE void set_operands(struct ar_wqe *wqe, const struct ibv_send_wr *wr)
{
    wqe->rkey = wr->wr.atomic.rkey;
    wqe->atomic.compare_add = wr->wr.atomic.compare_add;
    wqe->atomic.swap = wr->wr.atomic.swap;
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
        set_operands(wqe, wr);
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

AR_NOINLINE static int post(struct ar_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
                            enum ibv_mw_type window_type)
{
    struct ar_engine *engine = ar_sq_enter(qp);
    int error = 0;

    if (ar_unlikely(!engine)) {
        *bad_wr = wr;
        return errno;
    }
    if (ar_unlikely(!ar_qp_takes_sends(qp)))
        error = ar_post_refuse(qp, AR_POST_STATE, 0);
    while (wr && !error) {
        error = ar_likely(ar_sq_room(qp))
                    ? build(qp, ar_sq_at(&qp->sq, qp->sq.posted), wr, window_type)
                    : ar_post_refuse(qp, AR_POST_FULL, 0);
        if (ar_likely(!error)) {
            qp->sq.posted++;
            wr = wr->next;
        }
    }
    ar_sq_transmit(qp);
    ar_engine_leave(engine);
    if (ar_unlikely(error))
        *bad_wr = wr;
    return ar_result(error);
}

/* A lone request for one buffer, with nothing unusual in its flags. */
AR_INLINE bool is_plain(const struct ibv_send_wr *wr)
{
    const uint32_t flags = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;

    return wr && !wr->next && wr->num_sge == 1 && !(wr->send_flags & ~flags);
}

AR_INLINE void describe(const struct ar_qp *qp, struct ar_wqe *wqe, const struct ibv_send_wr *wr,
                        uint32_t opcode, uint32_t length)
{
    ar_wqe_open(qp, wqe, opcode, wr->wr_id, wr->send_flags);
    wqe->remote_address = wr->wr.rdma.remote_addr;
    wqe->rkey = wr->wr.rdma.rkey;
    wqe->length = length;
    if (opcode > IBV_WR_RDMA_READ)
        set_operands(wqe, wr);
}

AR_INLINE bool complete_at_once(struct ar_qp *qp, const struct ibv_send_wr *wr, uint32_t opcode,
                                uint32_t length, char *data)
{
    struct ar_wqe wqe;

    describe(qp, &wqe, wr, opcode, length);
    if (!qp->link->execute_now || !ar_sq_is_caught_up(&qp->sq) ||
        !qp->link->execute_now(qp, &wqe, data))
        return false;
    qp->sq.next = ++qp->sq.posted;
    ar_sq_complete_as(qp, &wqe);
    return true;
}

AR_INLINE void queue_and_send(struct ar_qp *qp, const struct ibv_send_wr *wr, uint32_t opcode,
                              uint32_t length, char *data, bool is_inline)
{
    struct ar_wqe *wqe = ar_sq_at(&qp->sq, qp->sq.posted++);

    describe(qp, wqe, wr, opcode, length);
    wqe->imm = wr->imm_data;
    wqe->target = wr->qp_type.xrc.remote_srqn;
    if (is_inline) {
        wqe->flags |= IBV_SEND_INLINE;
        ar_copy(wqe->sges, data, length);
        data = (char *)wqe->sges;
    } else {
        wqe->sge_count = 1;
        ar_copy_sges(wqe->sges, wr->sg_list, 1);
    }
    ar_sq_transmit_last(qp, wqe, data);
}

/* The steps of post() for a plain request that can leave at once. False if it has done nothing. */
AR_INLINE bool post_plain(struct ar_qp *qp, const struct ibv_send_wr *wr, uint32_t opcode)
{
    struct ar_engine *engine = qp->opcodes >> opcode & 1 ? ar_engine_enter(&qp->member) : NULL;

    if (ar_unlikely(!engine))
        return false;
    const bool is_rd_atomic = opcode >= IBV_WR_RDMA_READ;
    const bool is_inline = !is_rd_atomic && (wr->send_flags & IBV_SEND_INLINE);
    const uint32_t length = wr->sg_list->length;
    char *data = NULL;

    if (ar_likely(qp->state == IBV_QPS_RTS && qp->link && qp->sq.next == qp->sq.posted &&
                  ar_sq_room(qp) && !ar_load_acquire(&qp->batch.owner) &&
                  (opcode <= IBV_WR_RDMA_READ ? length - 1 < qp->max_message : length == 8))) {
        if (!is_inline)
            data = ar_resolve_simple(&qp->device, &qp->send_key_hint, *wr->sg_list, qp->pd_id,
                                     is_rd_atomic ? IBV_ACCESS_LOCAL_WRITE : 0);
        else if (ar_likely(length <= qp->attr.cap.max_inline_data))
            data = (char *)(uintptr_t)wr->sg_list->addr;
    }
    if (ar_likely(data) && !((is_rd_atomic || opcode == IBV_WR_RDMA_WRITE) &&
                             complete_at_once(qp, wr, opcode, length, data)))
        queue_and_send(qp, wr, opcode, length, data, is_inline);
    ar_engine_leave(engine);
    return data;
}

/* The commonest opcodes get their own copy of the short path, without the others' branches. */
int ar_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    struct ar_qp *qp = ar_to_qp(ibv);
    bool posted = false;

    if (ar_likely(is_plain(wr))) {
        if (wr->opcode == IBV_WR_SEND)
            posted = post_plain(qp, wr, IBV_WR_SEND);
        else if (wr->opcode == IBV_WR_RDMA_WRITE)
            posted = post_plain(qp, wr, IBV_WR_RDMA_WRITE);
        else if ((uint32_t)wr->opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD)
            posted = post_plain(qp, wr, wr->opcode);
    }
    return ar_likely(posted) ? 0 : post(qp, wr, bad_wr, IBV_MW_TYPE_2);
}

int ar_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
    struct ibv_send_wr wr = {.wr_id = bind->wr_id,
                             .opcode = IBV_WR_BIND_MW,
                             .send_flags = bind->send_flags,
                             .bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info}};
    struct ibv_send_wr *bad_wr;
    const int error = post(ar_to_qp(qp), &wr, &bad_wr, IBV_MW_TYPE_1);

    if (!error)
        mw->rkey = wr.bind_mw.rkey;
    return error;
}
