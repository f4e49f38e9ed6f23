#include "probe/layers/late_receive.h"

#include "core/device/polling.h"
#include "link/local/grace.h"
#include "probe/chaos/dice.h"
#include "probe/strict/findings.h"

/* A queue this deep runs dry only because shared memory outruns any network. */
#define DEEP_QUEUE 64

struct look {
    struct ar_rq *rq;
    bool has_dropped;
};

static void grant(struct ar_qp *qp, void *argument)
{
    if (qp->own_target.rq == ((const struct look *)argument)->rq)
        ar_grace_grant(qp);
}

static void judge(struct ar_qp *qp, void *argument)
{
    struct look *look = argument;

    if (qp->own_target.rq != look->rq || !ar_grace_is_in_use(qp))
        return;
    if (ar_strict_wants(AR_CHECK_LATE_RECEIVE)) {
        ar_strict_report(AR_CHECK_LATE_RECEIVE, AR_HERE,
                         "QP %#x: a message came before this receive was posted; anyrdma let it "
                         "wait, but an adapter drops it",
                         qp->number);
    } else if (ar_chaos_is_on()) {
        ar_grace_withdraw(qp);
        look->has_dropped = true;
    }
}

static void visit(struct ar_engine *engine, struct ar_qp *qp, ar_qp_visitor *act, struct look *look)
{
    if (qp)
        act(qp, look);
    else
        ar_engine_for_each_qp(engine, act, look);
}

void ar_late_receive_look(struct ar_qp *qp, struct ar_srq *srq)
{
    struct look look = {.rq = qp ? &qp->own_rq : &srq->rq};

    if (look.rq->posted - ar_retired_count(&look.rq->retired) >= DEEP_QUEUE)
        look.rq->was_deep = true;
    if (look.rq->was_deep || (qp && qp->own_target.rq != look.rq))
        return;

    struct ar_engine *engine = ar_engine_enter(qp ? &qp->member : &srq->member);
    if (!engine)
        return;

    struct ar_device *device = engine->device;
    const bool is_empty = !ar_rq_available(look.rq);
    if (is_empty) {
        visit(engine, qp, grant, &look);
        ar_engine_catch_up(engine);
        visit(engine, qp, judge, &look);
    }
    if (look.has_dropped)
        ar_engine_catch_up(engine);
    ar_engine_leave(engine);
    if (is_empty && ar_chaos_is_on())
        ar_poll_network(device);
}
