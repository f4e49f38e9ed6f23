#include "probe/data_path.h"

#include "core/qp.h"
#include "probe/faults.h"
#include "probe/probe.h"
#include "probe/strict.h"

static _Atomic bool intercepting;
static struct ibv_context_ops real; /* the same in every context */

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    int error = ar_fault_call(AR_FAULT_POST_SEND);
    uint32_t count = 0;

    if (error) {
        *bad_wr = wr;
        return error;
    }
    for (const struct ibv_send_wr *at = wr; at && ar_strict_is_on(); at = at->next)
        count++;
    struct ar_visit *visit = ar_strict_enter_domain(qp->pd, "ibv_post_send");
    error = real.post_send(qp, wr, bad_wr);
    ar_strict_posted(ar_to_qp(qp), ar_to_qp(qp)->send_cq, count);
    ar_strict_leave(visit);
    return error;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    int error = ar_fault_call(AR_FAULT_POST_RECV);
    uint32_t count = 0;

    if (error) {
        *bad_wr = wr;
        return error;
    }
    for (const struct ibv_recv_wr *at = wr; at && ar_strict_is_on(); at = at->next)
        count++;
    struct ar_visit *visit = ar_strict_enter_domain(qp->pd, "ibv_post_recv");
    error = real.post_recv(qp, wr, bad_wr);
    if (!error)
        ar_strict_posted(ar_to_qp(qp), ar_to_qp(qp)->recv_cq, count);
    ar_strict_leave(visit);
    return error;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    int error = ar_fault_call(AR_FAULT_POST_SRQ_RECV);

    if (error) {
        *bad_wr = wr;
        return error;
    }
    struct ar_visit *visit = ar_strict_enter_domain(srq->pd, "ibv_post_srq_recv");
    error = real.post_srq_recv(srq, wr, bad_wr);
    ar_strict_leave(visit);
    return error;
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
    const int error = ar_fault_call(AR_FAULT_POLL_CQ);

    if (error)
        return -error;
    struct ar_visit *visit = ar_strict_enter_cq(ar_to_cq(cq), "ibv_poll_cq");
    const int taken = real.poll_cq(cq, count, wc);
    ar_strict_polled(ar_to_cq(cq), wc, taken);
    ar_strict_leave(visit);
    return taken;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    const int error = ar_fault_call(AR_FAULT_REQ_NOTIFY_CQ);

    return error ? error : real.req_notify_cq(cq, solicited_only);
}

static int wr_complete(struct ibv_qp_ex *ex)
{
    struct ar_qp *qp = ar_to_qp(&ex->qp_base);
    const uint32_t count = qp->batch.count;
    int error = ar_fault_call(AR_FAULT_POST_SEND);

    if (error) {
        ex->wr_abort(ex);
        return error;
    }
    struct ar_visit *visit = ar_strict_enter_domain(qp->ibv.pd, "ibv_wr_complete");
    error = qp->unprobed_wr_complete(ex);
    ar_strict_posted(qp, qp->send_cq, count);
    ar_strict_leave(visit);
    return error;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
    struct ar_cq *cq = ar_to_cq(ibv_cq_ex_to_cq(ex));
    int error = ar_fault_call(AR_FAULT_POLL_CQ);

    if (error)
        return error;
    struct ar_visit *visit = ar_strict_enter_cq(cq, "ibv_start_poll");
    error = cq->probe.start_poll(ex, attr);
    ar_strict_polled(cq, &cq->current, !error);
    ar_strict_leave(visit);
    return error;
}

static int next_poll(struct ibv_cq_ex *ex)
{
    struct ar_cq *cq = ar_to_cq(ibv_cq_ex_to_cq(ex));
    const int error = cq->probe.next_poll(ex);

    ar_strict_polled(cq, &cq->current, !error);
    return error;
}

/* These three need the device's lock. */

static void cover_context(struct ibv_context_ops *ops)
{
    if (ops->post_send == post_send)
        return;
    if (!real.post_send)
        real = *ops;
    ar_probe_swap(ops->post_send, post_send);
    ar_probe_swap(ops->post_recv, post_recv);
    ar_probe_swap(ops->post_srq_recv, post_srq_recv);
    ar_probe_swap(ops->poll_cq, poll_cq);
    ar_probe_swap(ops->req_notify_cq, req_notify_cq);
}

static void cover_qp(struct ar_qp *qp)
{
    if (!qp->extended || qp->unprobed_wr_complete)
        return;
    qp->unprobed_wr_complete = qp->ex.wr_complete;
    ar_probe_swap(qp->ex.wr_complete, wr_complete);
}

static void cover_cq(struct ar_cq *cq)
{
    if (cq->probe.start_poll)
        return;
    cq->probe.start_poll = cq->ex.start_poll;
    cq->probe.next_poll = cq->ex.next_poll;
    ar_probe_swap(cq->ex.start_poll, start_poll);
    ar_probe_swap(cq->ex.next_poll, next_poll);
}

void ar_data_path_intercept(void)
{
    ar_device_lock();
    intercepting = true;
    ar_list_for_each(struct ar_context, context, &ar_contexts, node) {
        cover_context(&context->verbs.context.ops);
        ar_list_for_each(struct ar_qp, qp, &context->objects[AR_KIND_QP], object.node)
            cover_qp(qp);
        ar_list_for_each(struct ar_cq, cq, &context->objects[AR_KIND_CQ], object.node)
            cover_cq(cq);
    }
    ar_device_unlock();
}

static void cover(struct ibv_context *context, struct ibv_qp *qp, struct ibv_cq *cq)
{
    if (!intercepting)
        return;
    ar_device_lock();
    cover_context(&context->ops); /* also for one that was inherited through fork */
    if (qp)
        cover_qp(ar_to_qp(qp));
    if (cq)
        cover_cq(ar_to_cq(cq));
    ar_device_unlock();
}

void ar_data_path_cover_context(struct ibv_context *context)
{
    cover(context, NULL, NULL);
}

void ar_data_path_cover_qp(struct ibv_qp *qp)
{
    cover(qp->context, qp, NULL);
}

void ar_data_path_cover_cq(struct ibv_cq *cq)
{
    cover(cq->context, NULL, cq);
}
