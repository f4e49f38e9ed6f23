#include "core/verbs/post_send.h"

#include "core/queue/post_queued.h"

/* Inside the engine. Returns as a path's `post` does. */
AR_INLINE int post_first(struct ar_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    return ar_likely((uint32_t)wr->opcode < ar_load_stable(&qp->path_opcodes))
               ? qp->path->post[wr->opcode](qp, wr, bad_wr)
               : ar_post_queued(qp, wr, bad_wr);
}

AR_NOINLINE static int post_list(struct ar_qp *qp, struct ibv_send_wr *wr,
                                 struct ibv_send_wr **bad_wr)
{
    int result;

    if (ar_unlikely(!ar_engine_enter(&qp->member))) {
        *bad_wr = wr;
        return ar_result(ar_refuse_inherited());
    }
    if (ar_unlikely(!wr))
        return ar_post_queued(qp, wr, bad_wr);
    while ((result = post_first(qp, wr, bad_wr)) == AR_POST_NEXT)
        wr = wr->next;
    return result;
}

int ar_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    struct ar_qp *qp = ar_to_qp(ibv);

    return ar_likely(wr && !wr->next && ar_engine_enter_by_bias(&qp->member))
               ? post_first(qp, wr, bad_wr)
               : post_list(qp, wr, bad_wr);
}

int ar_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
    struct ibv_send_wr wr = {.wr_id = bind->wr_id,
                             .opcode = IBV_WR_BIND_MW,
                             .send_flags = bind->send_flags,
                             .bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info}};
    const int error = ar_engine_enter(&ar_to_qp(qp)->member) ? ar_post_bind(ar_to_qp(qp), &wr)
                                                             : ar_result(ar_refuse_inherited());

    if (!error)
        mw->rkey = wr.bind_mw.rkey;
    return error;
}
