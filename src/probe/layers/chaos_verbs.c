#include "probe/layers/chaos_verbs.h"

#include <stdlib.h>

#include "base/shortage.h"
#include "base/sys.h"
#include "core/device/polling.h"
#include "core/memory/keys.h"
#include "core/queue/channel.h"
#include "probe/chaos/gate.h"
#include "probe/layers/late_receive.h"
#include "probe/state.h"
#include "probe/strict/findings.h"

static const struct ar_verbs *below(const struct ibv_context *context)
{
    return ar_probe_of(ar_device_of(context))->chaos_verbs.below;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *init)
{
    struct ibv_cq_ex *cq = below(context)->create_cq_ex(context, init);

    if (!cq || ar_chaos_add_gate(ar_to_cq(ibv_cq_ex_to_cq(cq))))
        return cq;
    below(context)->destroy_cq(ibv_cq_ex_to_cq(cq));
    return ar_fail(ar_refuse_for(ENOMEM, "cannot create another CQ"));
}

/* The program can see its completions only by polling, so any event may come some time later. */
static void arm_harshly(struct ar_cq *cq, struct ar_engine *engine)
{
    const struct ar_choice_id id = ar_chaos_next_arming(cq);
    const uint64_t delay_us = ar_min(ar_chaos_delay_ns(id) / AR_US, UINT16_MAX);

    /* The worst moment for a completion is between the last poll and the arming ... */
    if (ar_chaos_is_rough(id) && ar_chaos_roll(id) >> 63) {
        ar_engine_catch_up(engine);
        cq->gate->open(cq);
    }
    /* ... since only mlx5 promises an event for an entry that is there already. */
    if (!engine->device->limits.send_blocks)
        ar_store_relaxed(&cq->notified_end, cq->pushed);
    cq->lateness_us = (uint16_t)delay_us;
}

/* A thread may lose its CPU on the way in, and then even a distant peer's answer comes first. */
static int req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
    struct ar_cq *cq = ar_to_cq(ibv);
    const uint64_t pause_ns = ibv->channel ? ar_chaos_delay_ns(ar_chaos_next_arming(cq)) : 0;

    if (pause_ns)
        ar_sys_sleep(pause_ns);

    struct ar_engine *engine = ibv->channel ? ar_engine_enter(&cq->member) : NULL;
    if (engine && cq->arming < AR_ARMED_SOLICITED)
        arm_harshly(cq, engine);
    if (engine)
        ar_engine_leave(engine);
    return below(ibv->context)->req_notify_cq(ibv, solicited_only);
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
    ar_chaos_before_poll(ar_to_cq(cq));
    return below(cq->context)->poll_cq(cq, count, wc);
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
    ar_chaos_before_poll(ar_to_cq(ibv_cq_ex_to_cq(cq)));
    return below(cq->context)->start_poll(cq, attr);
}

static int get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    const int result = below(context)->get_async_event(context, event);

    if (result)
        return result;
    ar_sys_sleep(ar_chaos_event_delay_ns());
    /* These two say that the completions before them are in their CQs. */
    if (event->event_type == IBV_EVENT_SQ_DRAINED ||
        event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
        ar_chaos_open_gates();
    return 0;
}

static struct ibv_mr *watch(struct ibv_mr *mr, bool is_relaxed)
{
    if (!mr)
        return NULL;
    ar_keys_lock();
    ar_key_change_flags(ar_device_of(mr->context), mr->lkey, 0,
                        AR_KEY_WATCHED | (is_relaxed ? AR_KEY_RELAXED : 0));
    ar_keys_unlock();
    return mr;
}

static struct ibv_mr *reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                   unsigned int access)
{
    return watch(below(pd->context)->reg_mr_iova2(pd, addr, length, iova, access),
                 access & IBV_ACCESS_RELAXED_ORDERING);
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
                                size_t length, unsigned int access)
{
    return watch(below(pd->context)->reg_dm_mr(pd, dm, offset, length, access),
                 access & IBV_ACCESS_RELAXED_ORDERING);
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
    return watch(below(pd->context)->alloc_null_mr(pd), false);
}

static int rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
                    int access)
{
    struct ar_mkey before = {0};

    ar_key_read_own(ar_device_of(mr->context), mr->lkey, &before);

    const int error = below(mr->context)->rereg_mr(mr, flags, pd, addr, length, access);
    if (!error)
        watch(mr, flags & IBV_REREG_MR_CHANGE_ACCESS ? access & IBV_ACCESS_RELAXED_ORDERING
                                                     : (int)(before.flags & AR_KEY_RELAXED));
    return error;
}

/* The strict layer looks too, if there is one. */

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    if (!ar_strict_is_on())
        ar_late_receive_look(ar_to_qp(qp), NULL);
    return below(qp->context)->post_recv(qp, wr, bad_wr);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    if (!ar_strict_is_on())
        ar_late_receive_look(NULL, ar_to_srq(srq));
    return below(srq->context)->post_srq_recv(srq, wr, bad_wr);
}

const struct ar_verbs ar_chaos_verbs = {
    .alloc_null_mr = alloc_null_mr,
    .create_cq_ex = create_cq_ex,
    .get_async_event = get_async_event,
    .poll_cq = poll_cq,
    .post_recv = post_recv,
    .post_srq_recv = post_srq_recv,
    .reg_dm_mr = reg_dm_mr,
    .reg_mr_iova2 = reg_mr_iova2,
    .req_notify_cq = req_notify_cq,
    .rereg_mr = rereg_mr,
    .start_poll = start_poll,
};
