#include "probe/layers/strict_verbs.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/memory/region.h"
#include "core/queue/srq.h"
#include "probe/layers/late_receive.h"
#include "probe/layers/posted.h"
#include "probe/strict/addresses.h"
#include "probe/strict/findings.h"
#include "probe/strict/freed.h"
#include "probe/strict/hold.h"
#include "probe/strict/leaks.h"
#include "probe/strict/requests.h"

/* The layer's state in a CQ or a thread domain. */
struct watched {
    const char *_Atomic call; /* the verb that a thread is in now, or NULL */
    _Atomic bool reported;
    _Atomic int64_t slack; /* a lower bound on a CQ's room; at 0 it is counted exactly */
};

static const struct ar_verbs *below(const struct ibv_context *context)
{
    return ar_probe_of(ar_device_of(context))->strict_verbs.below;
}

/* Without memory the object goes unchecked. */
static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *init)
{
    struct ibv_cq_ex *cq = below(context)->create_cq_ex(context, init);

    if (cq)
        ar_to_cq(ibv_cq_ex_to_cq(cq))->object.layer_state = calloc(1, sizeof(struct watched));
    return cq;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
    struct ibv_td *td = below(context)->alloc_td(context, attr);

    if (td)
        ar_container_of(td, struct ar_td, ibv)->object.layer_state =
            calloc(1, sizeof(struct watched));
    return td;
}

static int close_device(struct ibv_context *context)
{
    ar_strict_report_leaks_at_close(context);
    return below(context)->close_device(context);
}

static struct ibv_ah *create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    struct ibv_ah *ah = below(pd->context)->create_ah(pd, attr);

    if (ah)
        ar_strict_check_address(ar_device_of(pd->context), attr, "ibv_create_ah");
    return ah;
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    ar_strict_release_qp(ar_to_qp(qp));

    const int error = below(qp->context)->modify_qp(qp, attr, mask);
    if (!error && (mask & IBV_QP_AV))
        ar_strict_check_address(ar_device_of(qp->context), &attr->ah_attr, "ibv_modify_qp");
    return error;
}

static int destroy_qp(struct ibv_qp *qp)
{
    ar_strict_release_qp(ar_to_qp(qp));
    return below(qp->context)->destroy_qp(qp);
}

static struct ibv_mr *reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                   unsigned int access)
{
    struct ibv_mr *mr = below(pd->context)->reg_mr_iova2(pd, addr, length, iova, access);

    if (mr)
        ar_strict_note_region(mr);
    return mr;
}

static int rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
                    int access)
{
    ar_strict_release_own();

    const int error = below(mr->context)->rereg_mr(mr, flags, pd, addr, length, access);
    if (!error && (flags & IBV_REREG_MR_CHANGE_TRANSLATION))
        ar_strict_note_region(mr);
    return error;
}

static int dereg_mr(struct ibv_mr *mr)
{
    ar_strict_release_own();
    return below(mr->context)->dereg_mr(mr);
}

static int get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    ar_strict_release_own();
    return below(channel->context)->get_cq_event(channel, cq, cq_context);
}

struct outstanding {
    const struct ar_cq *cq;
    uint64_t completions;
};

static void add_outstanding(struct ar_qp *qp, void *argument)
{
    struct outstanding *outstanding = argument;

    if (qp->own_target.cq == outstanding->cq)
        outstanding->completions += qp->own_rq.posted - ar_retired_count(&qp->own_rq.retired);
    for (uint32_t at = ar_retired_count(&qp->sq.retired);
         qp->send_cq == outstanding->cq && at != qp->sq.posted; at++)
        outstanding->completions += (ar_sq_at(&qp->sq, at)->flags & IBV_SEND_SIGNALED) != 0;
}

static void check_room(struct ar_qp *qp, struct ar_cq *cq, uint32_t count)
{
    struct watched *watched = cq ? cq->object.layer_state : NULL;
    struct outstanding outstanding = {.cq = cq};

    if (!ar_strict_wants(AR_CHECK_CQ_SIZE) || !watched || cq->ignore_overrun ||
        atomic_fetch_sub(&watched->slack, count) >= count)
        return;
    struct ar_engine *engine = ar_engine_enter(&qp->member);
    if (!engine)
        return;
    ar_engine_for_each_qp(engine, add_outstanding, &outstanding);
    const int64_t slack = cq->ibv.cqe - (int64_t)outstanding.completions;
    watched->slack = slack < 0 ? INT64_MAX / 2 : slack;
    if (slack < 0)
        ar_strict_report(AR_CHECK_CQ_SIZE, AR_HERE,
                         "a CQ of %d entries is owed %" PRIu64 " completions, the last by QP %#x; "
                         "it overruns if they come before a poll, as in a flush",
                         cq->ibv.cqe, outstanding.completions, qp->number);
    ar_engine_leave(engine);
}

static void check_polled(const struct ar_cq *cq, const struct ibv_wc *wc, int count)
{
    const struct ar_device *device = ar_device_of(cq->ibv.context);
    struct watched *watched = cq->object.layer_state;

    for (const struct ibv_wc *end = wc + (count > 0 ? count : 0); wc < end; wc++) {
        struct ar_qp *qp = ar_qp_enter_number(device, wc->qp_num);

        if (!qp)
            continue;
        if (watched && wc->status == IBV_WC_SUCCESS)
            watched->slack += !(wc->opcode & IBV_WC_RECV) || qp->target->rq == &qp->own_rq;
        if (ar_probed_qp_of(qp))
            ar_strict_check_peer(ar_probed_qp_of(qp));
        ar_engine_leave(ar_qp_engine(qp));
    }
}

/* These three mark a single-threaded object as in use. They return what leave() takes, or NULL. */

static struct watched *enter(const struct ar_object *object, const char *call, const char *what)
{
    struct watched *watched = object->layer_state;
    const char *other = NULL;

    if (!watched || atomic_compare_exchange_strong(&watched->call, &other, call))
        return watched;
    if (!atomic_exchange(&watched->reported, true))
        ar_strict_report(AR_CHECK_THREADS, AR_HERE,
                         "two threads are inside one %s, in %s and in %s; an adapter's driver "
                         "takes no lock there",
                         what, other, call);
    return NULL;
}

static struct watched *enter_domain(struct ibv_pd *pd, const char *call)
{
    struct ibv_td *td = pd ? ar_to_pd(pd)->parent.td : NULL;

    return td ? enter(&ar_container_of(td, struct ar_td, ibv)->object, call, "thread domain")
              : NULL;
}

static struct watched *enter_cq(const struct ar_cq *cq, const char *call)
{
    if (cq->parent_domain && cq->parent_domain->parent.td)
        return enter_domain(&cq->parent_domain->ibv, call);
    return cq->single_threaded ? enter(&cq->object, call, "single-threaded CQ") : NULL;
}

static int leave(struct watched *watched, int result)
{
    if (watched)
        watched->call = NULL;
    return result;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    struct watched *domain = enter_domain(qp->pd, "ibv_post_send");
    uint32_t count = 0;

    for (const struct ibv_send_wr *at = wr; at; at = at->next)
        count++;
    ar_probe_begin_post(ar_to_qp(qp));
    const int error = below(qp->context)->post_send(qp, wr, bad_wr);
    check_room(ar_to_qp(qp), ar_to_qp(qp)->send_cq, count);
    ar_probe_end_post(ar_to_qp(qp));
    return leave(domain, error);
}

static int wr_complete(struct ibv_qp_ex *ex)
{
    struct ar_qp *qp = ar_to_qp(&ex->qp_base);
    struct watched *domain = enter_domain(qp->ibv.pd, "ibv_wr_complete");
    const uint32_t count = qp->batch.count;

    ar_probe_begin_post(qp);
    const int error = below(qp->ibv.context)->wr_complete(ex);
    check_room(qp, qp->send_cq, count);
    ar_probe_end_post(qp);
    return leave(domain, error);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
    struct watched *domain = enter_domain(qp->pd, "ibv_bind_mw");
    const int error = below(qp->context)->bind_mw(qp, mw, bind);

    check_room(ar_to_qp(qp), ar_to_qp(qp)->send_cq, 1);
    return leave(domain, error);
}

/* An adapter checks only the bytes that it fills, so this fails only with a message that long. */
static void check_receives(struct ar_device *device, const struct ibv_recv_wr *wr,
                           const struct ibv_recv_wr *end)
{
    struct ar_mkey region;

    for (; wr != end; wr = wr->next) {
        for (const struct ibv_sge *sge = wr->sg_list; sge < wr->sg_list + wr->num_sge; sge++) {
            if (!sge->length || !ar_key_read_own(device, sge->lkey, &region))
                continue;
            if (!ar_range_within(sge->addr, sge->length, region.iova, region.length))
                ar_strict_report(AR_CHECK_RECEIVE, AR_HERE,
                                 "receive %#" PRIx64 " of %u bytes at %#" PRIx64
                                 " reaches past its region, the %" PRIu64 " bytes at %#" PRIx64
                                 "; a message that needs the rest would fail the QP",
                                 wr->wr_id, sge->length, sge->addr, region.length, region.iova);
            else if (ar_strict_is_key_freed(device, sge->lkey))
                ar_strict_check_key(device, sge->lkey, "a receive", ar_stack_here());
        }
    }
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    struct watched *domain = enter_domain(qp->pd, "ibv_post_recv");
    uint32_t count = 0;

    for (const struct ibv_recv_wr *at = wr; at; at = at->next)
        count++;
    ar_late_receive_look(ar_to_qp(qp), NULL);

    const int error = below(qp->context)->post_recv(qp, wr, bad_wr);
    check_receives(ar_device_of(qp->context), wr, error ? *bad_wr : NULL);
    if (!error)
        check_room(ar_to_qp(qp), ar_to_qp(qp)->own_target.cq, count);
    return leave(domain, error);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    struct watched *domain = enter_domain(srq->pd, "ibv_post_srq_recv");

    ar_late_receive_look(NULL, ar_to_srq(srq));

    const int error = below(srq->context)->post_srq_recv(srq, wr, bad_wr);
    check_receives(ar_device_of(srq->context), wr, error ? *bad_wr : NULL);
    return leave(domain, error);
}

static int post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad_wr)
{
    struct watched *domain = enter_domain(srq->pd, "ibv_post_srq_ops");

    return leave(domain, below(srq->context)->post_srq_ops(srq, wr, bad_wr));
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
    struct watched *watched = enter_cq(ar_to_cq(cq), "ibv_poll_cq");
    int taken = below(cq->context)->poll_cq(cq, count, wc);

    if (!taken && ar_strict_release_own())
        taken = below(cq->context)->poll_cq(cq, count, wc);
    check_polled(ar_to_cq(cq), wc, taken);
    return leave(watched, taken);
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
    const struct ar_cq *cq = ar_to_cq(ibv_cq_ex_to_cq(ex));
    struct watched *watched = enter_cq(cq, "ibv_start_poll");
    int error = below(ex->context)->start_poll(ex, attr);

    if (error == ENOENT && ar_strict_release_own())
        error = below(ex->context)->start_poll(ex, attr);
    check_polled(cq, &cq->current, !error);
    return leave(watched, error);
}

static int next_poll(struct ibv_cq_ex *ex)
{
    const struct ar_cq *cq = ar_to_cq(ibv_cq_ex_to_cq(ex));
    const int error = below(ex->context)->next_poll(ex);

    check_polled(cq, &cq->current, !error);
    return error;
}

const struct ar_verbs ar_strict_verbs = {
    .alloc_td = alloc_td,
    .bind_mw = bind_mw,
    .close_device = close_device,
    .create_ah = create_ah,
    .create_cq_ex = create_cq_ex,
    .dereg_mr = dereg_mr,
    .destroy_qp = destroy_qp,
    .get_cq_event = get_cq_event,
    .modify_qp = modify_qp,
    .next_poll = next_poll,
    .poll_cq = poll_cq,
    .post_recv = post_recv,
    .post_send = post_send,
    .post_srq_ops = post_srq_ops,
    .post_srq_recv = post_srq_recv,
    .reg_mr_iova2 = reg_mr_iova2,
    .rereg_mr = rereg_mr,
    .start_poll = start_poll,
    .wr_complete = wr_complete,
};
