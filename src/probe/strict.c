/* The strict checks of calls. */
#include "probe/strict.h"

#include <inttypes.h>

#include "probe/links.h"
#include "probe/walk.h"

void ar_strict_address(const struct ibv_ah_attr *attr, const char *call)
{
    static const union ibv_gid no_gid;

    if (!ar_strict_is_on() || ar_port_is_infiniband())
        return;
    if (!attr->is_global || ar_gid_equal(&attr->grh.dgid, &no_gid))
        ar_strict_report(AR_CHECK_GID,
                         "%s: the address has no GID; on Ethernet an adapter needs is_global, "
                         "grh.dgid and grh.sgid_index",
                         call);
}

void ar_strict_region(const struct ar_mr *mr)
{
    const struct ar_grant *grant = &mr->grant;

    if (!ar_strict_wants(AR_CHECK_UNMAPPED) || ar_object_inherited(&mr->object) || mr->dm ||
        (grant->flags & (IBV_ACCESS_ON_DEMAND | AR_KEY_NULL)))
        return;
    if (!ar_strict_is_mapped(grant->host, grant->length))
        ar_strict_report(AR_CHECK_UNMAPPED,
                         "the %" PRIu64 " bytes at %#" PRIx64 " (lkey %#x) were freed or unmapped "
                         "before ibv_dereg_mr; an adapter goes on using the old pages",
                         grant->length, grant->host, grant->key);
}

struct debt {
    const struct ar_cq *cq;
    uint64_t completions;
};

static void add_debt(struct ar_qp *qp, void *argument)
{
    struct debt *debt = argument;

    if (qp->recv_cq == debt->cq)
        debt->completions += qp->own_rq.posted - qp->own_rq.retired;
    for (uint32_t at = qp->sq.retired; qp->send_cq == debt->cq && at != qp->sq.posted; at++)
        debt->completions += (ar_sq_at(&qp->sq, at)->flags & IBV_SEND_SIGNALED) != 0;
}

/* `slack` is a lower bound on the room that is left, so that exact counts are rare. */
void ar_strict_posted(struct ar_qp *qp, struct ar_cq *cq, uint32_t count)
{
    struct debt debt = {.cq = cq};

    if (!ar_strict_wants(AR_CHECK_CQ_SIZE) || !cq || cq->ignore_overrun ||
        atomic_fetch_sub(&cq->probe.slack, count) >= count)
        return;
    struct ar_engine *engine = ar_engine_enter(&qp->member);
    if (!engine)
        return;
    ar_walk_engine_qps(engine, add_debt, &debt);
    const int64_t slack = cq->ibv.cqe - (int64_t)debt.completions;
    cq->probe.slack = slack < 0 ? INT64_MAX / 2 : slack;
    if (slack < 0)
        ar_strict_report(AR_CHECK_CQ_SIZE,
                         "a CQ of %d entries is owed %" PRIu64 " completions, the last by QP %#x; "
                         "it overruns if they come before a poll, as in a flush",
                         cq->ibv.cqe, debt.completions, qp->number);
    ar_engine_leave(engine);
}

static bool is_answer(const struct ibv_wc *wc)
{
    return (wc->opcode & IBV_WC_RECV) || wc->opcode == IBV_WC_RDMA_READ ||
           wc->opcode == IBV_WC_COMP_SWAP || wc->opcode == IBV_WC_FETCH_ADD;
}

void ar_strict_polled(struct ar_cq *cq, const struct ibv_wc *wc, int count)
{
    bool answered = false;

    if (!ar_strict_is_on() || count <= 0)
        return;
    for (const struct ibv_wc *end = wc + count; wc < end; wc++) {
        struct ar_qp *qp = ar_qp_enter_number(wc->qp_num);

        answered |= is_answer(wc);
        if (!qp)
            continue;
        cq->probe.slack += wc->status == IBV_WC_SUCCESS && !(qp->srq && (wc->opcode & IBV_WC_RECV));
        if (qp->probed)
            ar_strict_check_buffers(&qp->probed->strict, qp, is_answer(wc));
        ar_engine_leave(ar_qp_engine(qp));
    }
    if (answered)
        ar_strict_note_answer();
}

static struct ar_visit *enter(struct ar_visit *visit, const char *call, const char *what)
{
    const char *other = NULL;

    if (atomic_compare_exchange_strong(&visit->call, &other, call))
        return visit;
    if (!atomic_exchange(&visit->reported, true))
        ar_strict_report(AR_CHECK_THREADS,
                         "two threads are inside one %s, in %s and in %s; an adapter's driver "
                         "takes no lock there",
                         what, other, call);
    return NULL;
}

struct ar_visit *ar_strict_enter_domain(struct ibv_pd *pd, const char *call)
{
    struct ibv_td *td = ar_strict_wants(AR_CHECK_THREADS) && pd ? ar_to_pd(pd)->parent.td : NULL;

    return td ? enter(&ar_container_of(td, struct ar_td, ibv)->visit, call, "thread domain") : NULL;
}

struct ar_visit *ar_strict_enter_cq(struct ar_cq *cq, const char *call)
{
    if (!ar_strict_wants(AR_CHECK_THREADS) || !cq->single_threaded)
        return NULL;
    if (cq->parent_domain && cq->parent_domain->parent.td)
        return ar_strict_enter_domain(&cq->parent_domain->ibv, call);
    return enter(&cq->probe.visit, call, "single-threaded CQ");
}

void ar_strict_leave(struct ar_visit *visit)
{
    if (visit)
        visit->call = NULL;
}
