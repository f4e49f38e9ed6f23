#include "core/verbs/post_recv.h"

#include "core/queue/receive.h"
#include "core/queue/srq.h"

/* With the queue's guard. False if the receive does not fit. */
AR_INLINE bool append_one(struct ar_rq *rq, const struct ibv_recv_wr *wr, uint32_t sge_count,
                          bool even_if_closed)
{
    const uint32_t posted = ar_load_stable(&rq->posted);

    if (ar_unlikely(posted == rq->end) &&
        ((!rq->is_open && !even_if_closed) ||
         (rq->end = ar_retired_count(&rq->retired) + rq->capacity) == posted))
        return false;

    struct ar_receive *receive = ar_rq_at(rq, posted);
    receive->wr_id = wr->wr_id;
    receive->sge_count = sge_count;
    ar_copy_sges(receive->sges, wr->sg_list, sge_count);
    ar_add_release(&rq->posted, 1);
    ar_add_release(&rq->shown->posted, 1);
    return true;
}

/* Returns the first receive that it has left. */
AR_INLINE struct ibv_recv_wr *append(struct ar_rq *rq, struct ibv_recv_wr *wr, bool even_if_closed)
{
    /* Every queue takes one SGE. */
    while (wr && (ar_likely(wr->num_sge == 1)
                      ? append_one(rq, wr, 1, even_if_closed)
                      : (uint32_t)wr->num_sge <= rq->max_sge &&
                            append_one(rq, wr, (uint32_t)wr->num_sge, even_if_closed)))
        wr = wr->next;
    return wr;
}

static int refuse(const struct ar_rq *rq, const struct ibv_recv_wr *wr)
{
    if ((uint32_t)wr->num_sge > rq->max_sge)
        return ar_refuse(EINVAL, "cannot post a receive with %d SGEs: the queue takes %u",
                         wr->num_sge, rq->max_sge);
    return ar_decline(ENOMEM, "cannot post a receive: all %u places are taken", rq->capacity);
}

AR_NOINLINE static struct ibv_recv_wr *append_locked(struct ar_rq *rq, struct ibv_recv_wr *wr)
{
    ar_guard_lock(&rq->guard);
    wr = append(rq, wr, false);
    ar_guard_unlock(&rq->guard);
    return wr;
}

/* Inside the engine, where the QP's state stands still. Leaves `*wr` at the one that failed. */
static int post_in_state(struct ar_qp *qp, struct ibv_recv_wr **wr)
{
    struct ar_rq *rq = &qp->own_rq;

    if (qp->own_target.rq != rq || qp->state == IBV_QPS_RESET)
        return ar_refuse(EINVAL, "QP %#x: cannot post a receive: %s", qp->ibv.qp_num,
                         qp->own_target.rq == rq ? "it is in RESET"
                                                 : "it has no receive queue of its own");
    ar_guard_lock_second(&rq->guard);
    *wr = append(rq, *wr, true);
    rq->end = rq->posted;
    ar_guard_unlock_second(&rq->guard);
    if (qp->state == IBV_QPS_ERR)
        ar_receive_flush(qp);
    return *wr ? refuse(rq, *wr) : 0;
}

AR_COLD static int post_rest(struct ar_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    struct ar_engine *engine = ar_engine_enter(&qp->member);
    const int error = engine ? post_in_state(qp, &wr) : ar_refuse_inherited();

    if (engine)
        ar_engine_leave(engine);
    if (error)
        *bad_wr = wr;
    return ar_result(error);
}

AR_NOINLINE static int post_locked(struct ar_qp *qp, struct ibv_recv_wr *wr,
                                   struct ibv_recv_wr **bad_wr)
{
    if (!ar_object_inherited(&qp->object))
        wr = append_locked(&qp->own_rq, wr);
    return wr ? post_rest(qp, wr, bad_wr) : 0;
}

int ar_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    struct ar_qp *qp = ar_to_qp(ibv);

    if (ar_unlikely(!ar_guard_try_bias(&qp->own_rq.guard)))
        return post_locked(qp, wr, bad_wr);
    wr = append(&qp->own_rq, wr, false);
    ar_guard_leave_bias();
    return wr ? post_rest(qp, wr, bad_wr) : 0;
}

AR_NOINLINE static int post_to_srq_locked(struct ar_srq *srq, struct ibv_recv_wr *wr,
                                          struct ibv_recv_wr **bad_wr)
{
    int error = ar_object_inherited(&srq->object) ? ar_refuse_inherited() : 0;

    if (!error) {
        ar_guard_lock(&srq->rq.guard);
        wr = append(&srq->rq, wr, false);
        error = wr ? refuse(&srq->rq, wr) : 0;
        ar_guard_unlock(&srq->rq.guard);
    }
    if (error)
        *bad_wr = wr;
    return ar_result(error);
}

int ar_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    struct ar_srq *srq = ar_to_srq(ibv);

    if (ar_likely(ar_guard_try_bias(&srq->rq.guard))) {
        wr = append(&srq->rq, wr, false);
        ar_guard_leave_bias();
        if (ar_likely(!wr))
            return 0;
    }
    return post_to_srq_locked(srq, wr, bad_wr);
}
