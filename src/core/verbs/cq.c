#include "core/verbs/cq.h"

#include <stdlib.h>

#include "core/device/membership.h"
#include "core/device/polling.h"
#include "core/queue/channel.h"
#include "core/queue/qp_state.h"
#include "core/verbs/cq_poll.h"
#include "core/verbs/object.h"

enum {
    TIMESTAMPS =
        IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
    EXTRA_FIELDS = IBV_WC_EX_WITH_TM_INFO | TIMESTAMPS,
    KNOWN_FIELDS = IBV_WC_STANDARD_FLAGS | EXTRA_FIELDS,
    KNOWN_FLAGS = IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
};

static void fail_if_attached(struct ar_qp *qp, void *cq)
{
    if (qp->send_cq == cq || qp->target->cq == cq)
        ar_qp_fail(qp, true);
}

/* From a timer, because the overrun happens in the middle of some QP's work. */
static void fail_attached_qps(struct ar_timer *timer)
{
    struct ar_cq *cq = ar_container_of(timer, struct ar_cq, overrun_timer);

    ar_engine_for_each_qp(ar_engine_of(&cq->member), fail_if_attached, cq);
}

/* Like an adapter's, a CQ holds one entry less than a power of two. */
static uint32_t slots_for(uint32_t entries)
{
    return ar_ceil_pow2(entries + 1);
}

static int allocate_entries(struct ar_queue_memory *memory, struct ar_pd *pd, uint32_t slots,
                            bool extras)
{
    const size_t bytes = sizeof(struct ar_cqe) + (extras ? sizeof(struct ar_cqe_extra) : 0);

    return ar_queue_memory_alloc(memory, pd, AR_KIND_CQ, slots * bytes);
}

static void install_entries(struct ar_cq *cq, struct ar_queue_memory memory, uint32_t wanted,
                            bool extras)
{
    const struct ar_limits *limits = &ar_device_of(cq->ibv.context)->limits;
    const uint32_t slots = slots_for(wanted);
    struct ar_cqe *entries = memory.data;
    struct ar_cqe_extra *new_extras = extras ? (struct ar_cqe_extra *)(entries + slots) : NULL;

    for (uint32_t at = cq->polled; at != cq->pushed; at++) {
        entries[at % slots] = cq->entries[at & cq->mask];
        if (extras)
            new_extras[at % slots] = cq->extras[at & cq->mask];
    }
    cq->memory = memory;
    cq->entries = entries;
    cq->extras = new_extras;
    cq->mask = slots - 1;
    cq->capacity = limits->grants_exactly ? wanted : (uint32_t)ar_min(slots - 1, limits->cqe);
    cq->end = cq->pushed;
    cq->stamps = extras;
    cq->ibv.cqe = (int)cq->capacity;
}

static int check_size(const struct ibv_context *context, uint32_t entries)
{
    const struct ar_limits *limits = &ar_device_of(context)->limits;

    if (!entries || entries > limits->cqe)
        return ar_refuse(EINVAL, "a CQ cannot have %d entries: the range is 1 to %u", (int)entries,
                         limits->cqe);
    return 0;
}

static int check_create(const struct ibv_context *context, const struct ibv_cq_init_attr_ex *init)
{
    const struct ar_limits *limits = &ar_device_of(context)->limits;

    if (init->comp_mask & ~(uint32_t)(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD))
        return ar_decline(EINVAL, "ibv_create_cq_ex: unknown comp_mask %#x", init->comp_mask);
    if ((init->wc_flags & ~(uint64_t)KNOWN_FIELDS) ||
        ((init->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) && (init->flags & ~(uint32_t)KNOWN_FLAGS)))
        return ar_decline(EOPNOTSUPP, "ibv_create_cq_ex: unsupported wc_flags or flags");
    if (((init->wc_flags & TIMESTAMPS) && !limits->has_timestamps) ||
        ((init->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK) && !limits->has_clock))
        return ar_decline(EOPNOTSUPP, "ibv_create_cq_ex: the profile has no such timestamps");
    if (init->comp_vector >= (uint32_t)context->num_comp_vectors)
        return ar_refuse(EINVAL, "cannot create a CQ on vector %d: there are %d",
                         (int)init->comp_vector, context->num_comp_vectors);
    if ((init->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) &&
        (!init->parent_domain || init->parent_domain->context != context ||
         !ar_to_pd(init->parent_domain)->parent.pd))
        return ar_refuse(EINVAL, "ibv_create_cq_ex: parent_domain is none of this context");
    if (init->channel && init->channel->context != context)
        return ar_refuse(EINVAL, "cannot create a CQ: the channel belongs to another context");
    if (init->channel && ar_object_inherited(&ar_to_comp_channel(init->channel)->object))
        return ar_refuse_inherited();
    return check_size(context, init->cqe);
}

static void initialise(struct ar_cq *cq, struct ibv_context *context,
                       const struct ibv_cq_init_attr_ex *init)
{
    const uint32_t flags = init->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? init->flags : 0;

    cq->ibv = (struct ibv_cq){.context = context,
                              .channel = init->channel,
                              .cq_context = init->cq_context,
                              .mutex = PTHREAD_MUTEX_INITIALIZER,
                              .cond = PTHREAD_COND_INITIALIZER};
    ar_cq_install_readers(&cq->ex);
    cq->has_wall_clock = init->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
    cq->ignore_overrun = flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
    cq->single_threaded = (flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED) ||
                          (cq->parent_domain && cq->parent_domain->parent.td);
    cq->guard.single_threaded = cq->single_threaded;
    cq->is_unguarded = cq->single_threaded && !cq->ignore_overrun;
    cq->overrun_timer.fire = fail_attached_qps;
}

struct ibv_cq_ex *ar_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *init)
{
    const bool extras = init->wc_flags & EXTRA_FIELDS;
    struct ibv_pd *pd = init->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD ? init->parent_domain : NULL;
    int error = check_create(context, init);

    if (error)
        return ar_fail(error);
    struct ar_cq *cq = ar_object_create(struct ar_cq, context, pd, AR_KIND_CQ);
    if (!cq)
        return NULL;
    cq->parent_domain = pd ? ar_to_pd(pd) : NULL;
    initialise(cq, context, init);
    error = allocate_entries(&cq->memory, cq->parent_domain, slots_for(init->cqe), extras)
                ?: ar_engine_create(ar_device_of(context), &cq->member, cq->single_threaded);
    if (error) {
        ar_queue_memory_free(&cq->memory);
        ar_object_destroy(&cq->object, NULL);
        return ar_fail(error);
    }
    install_entries(cq, cq->memory, init->cqe, extras);
    if (init->channel)
        ar_object_use(&cq->object, &ar_to_comp_channel(init->channel)->object);
    ar_cq_join_channel(cq);
    return &cq->ex;
}

int ar_resize_cq(struct ibv_cq *ibv, int cqe)
{
    struct ar_cq *cq = ar_to_cq(ibv);
    struct ar_queue_memory memory;
    int error = ar_object_inherited(&cq->object) ? ar_refuse_inherited()
                                                 : check_size(ibv->context, (uint32_t)cqe);

    if (!error)
        error = allocate_entries(&memory, cq->parent_domain, slots_for((uint32_t)cqe), cq->extras);
    if (error)
        return ar_result(error);

    struct ar_engine *engine = ar_engine_enter(&cq->member);
    ar_engine_catch_up(engine);
    ar_guard_lock_second(&cq->guard);
    if (cq->pushed - cq->polled > (uint32_t)cqe || !cq->capacity) {
        error = ar_refuse(EINVAL, "cannot resize a CQ to %d: it holds %u entries, or has overrun",
                          cqe, cq->pushed - cq->polled);
    } else {
        const struct ar_queue_memory old = cq->memory;
        install_entries(cq, memory, (uint32_t)cqe, cq->extras);
        memory = old;
    }
    ar_guard_unlock_second(&cq->guard);
    ar_engine_leave(engine);
    ar_queue_memory_free(&memory);
    return ar_result(error);
}

int ar_modify_cq(struct ibv_cq *ibv, struct ibv_modify_cq_attr *attr)
{
    const struct ar_limits *limits = &ar_device_of(ibv->context)->limits;
    struct ar_cq *cq = ar_to_cq(ibv);

    if (!limits->moderation_count)
        return ar_result(ar_decline(EOPNOTSUPP, "ibv_modify_cq: the profile has no CQ moderation"));
    if (attr->attr_mask != IBV_CQ_ATTR_MODERATE)
        return ar_result(ar_decline(EINVAL, "ibv_modify_cq: unknown mask %#x", attr->attr_mask));
    if (attr->moderate.cq_count > limits->moderation_count ||
        attr->moderate.cq_period > limits->moderation_us)
        return ar_result(ar_refuse(EINVAL, "ibv_modify_cq: cq_count may be %u, and cq_period %u",
                                   limits->moderation_count, limits->moderation_us));
    struct ar_engine *engine = ar_engine_enter(&cq->member);
    if (!engine)
        return ar_result(ar_refuse_inherited());
    ar_cq_moderate(cq, attr->moderate);
    ar_engine_leave(engine);
    return 0;
}

static void release(void *ibv)
{
    struct ar_cq *cq = ar_to_cq(ibv);
    struct ar_engine *engine = ar_engine_enter(&cq->member);

    if (cq->has_gate)
        cq->gate->open(cq);
    ar_cq_silence(cq);
    ar_timer_cancel(&cq->overrun_timer);
    ar_engine_remove(&cq->member);
    ar_engine_leave(engine);
    ar_cq_leave_channel(cq);
    ar_event_queue_retire(&cq->object.context->events, &cq->async_events, &cq->ibv.mutex,
                          &cq->ibv.cond, &cq->ibv.async_events_completed,
                          AR_ASYNC_CALLS("ibv_destroy_cq"));
    free(cq->gate);
    ar_queue_memory_free(&cq->memory);
}

int ar_destroy_cq(struct ibv_cq *ibv)
{
    return ar_object_destroy(&ar_to_cq(ibv)->object, release);
}
