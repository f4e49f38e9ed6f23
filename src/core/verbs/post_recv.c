#include "core/verbs/post_recv.h"

#include "core/queue/receive.h"
#include "core/queue/srq.h"

AR_COLD static int refuse_receive(const struct ar_rq *rq, const struct ibv_recv_wr *wr)
{
    if ((uint32_t)wr->num_sge > rq->max_sge)
        return ar_refuse(EINVAL, "cannot post a receive with %d SGEs: the queue takes %u",
                         wr->num_sge, rq->max_sge);
    return ar_decline(ENOMEM, "cannot post a receive: all %u places are taken", rq->capacity);
}

AR_INLINE bool has_room(const struct ar_rq *rq, uint32_t sge_count)
{
    return sge_count <= rq->max_sge && rq->posted - rq->retired < rq->capacity;
}

AR_INLINE void add(struct ar_rq *rq, const struct ibv_recv_wr *wr, uint32_t sge_count)
{
    struct ar_receive *receive = ar_rq_at(rq, rq->posted++);

    receive->wr_id = wr->wr_id;
    receive->sge_count = sge_count;
    ar_copy_sges(receive->sges, wr->sg_list, sge_count);
}

AR_INLINE int append(struct ar_rq *rq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    for (; wr; wr = wr->next) {
        if (ar_unlikely(!has_room(rq, (uint32_t)wr->num_sge))) {
            *bad_wr = wr;
            return ar_result(refuse_receive(rq, wr));
        }
        add(rq, wr, (uint32_t)wr->num_sge);
    }
    return 0;
}

AR_COLD static int refuse_or_flush(struct ar_qp *qp, struct ibv_recv_wr *wr,
                                   struct ibv_recv_wr **bad_wr)
{
    if (qp->own_target.rq != &qp->own_rq || qp->state == IBV_QPS_RESET) {
        *bad_wr = wr;
        return ar_result(ar_refuse(EINVAL, "QP %#x: cannot post a receive: %s", qp->ibv.qp_num,
                                   qp->own_target.rq == &qp->own_rq
                                       ? "it is in RESET"
                                       : "it has no receive queue of its own"));
    }
    const int error = append(&qp->own_rq, wr, bad_wr);
    ar_receive_flush(qp);
    return error;
}

AR_INLINE bool takes_receives(const struct ar_qp *qp)
{
    return qp->own_target.rq == &qp->own_rq && qp->state != IBV_QPS_RESET &&
           qp->state != IBV_QPS_ERR;
}

AR_NOINLINE static int post(struct ar_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    struct ar_engine *engine = ar_engine_enter(&qp->member);

    if (ar_unlikely(!engine)) {
        *bad_wr = wr;
        return ar_result(ar_refuse_inherited());
    }
    const int error = ar_likely(takes_receives(qp)) ? append(&qp->own_rq, wr, bad_wr)
                                                    : refuse_or_flush(qp, wr, bad_wr);
    ar_engine_leave(engine);
    return error;
}

/* The fast path, with no call: one SGE, on the thread to which the guard is biased. */
int ar_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    struct ar_qp *qp = ar_to_qp(ibv);
    struct ar_rq *rq = &qp->own_rq;

    if (ar_likely(wr && !wr->next && wr->num_sge == 1 && ar_engine_enter_by_bias(&qp->member))) {
        const bool fits = takes_receives(qp) && has_room(rq, 1);

        if (ar_likely(fits))
            add(rq, wr, 1);
        ar_guard_leave_bias();
        if (ar_likely(fits))
            return 0;
    }
    return post(qp, wr, bad_wr);
}

int ar_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    struct ar_srq *srq = ar_to_srq(ibv);
    struct ar_engine *engine = ar_engine_enter(&srq->member);

    if (ar_unlikely(!engine)) {
        *bad_wr = wr;
        return ar_result(ar_refuse_inherited());
    }
    const int error = append(&srq->rq, wr, bad_wr);
    ar_engine_leave(engine);
    return error;
}
