#include "core/queue/rq.h"

#include <string.h>

int ar_rq_init(struct ar_rq *rq, struct ar_pd *pd, enum ar_kind kind, uint32_t depth,
               uint32_t max_sge)
{
    const uint32_t slots = ar_ceil_pow2(depth);
    const struct ar_limits *limits = &ar_device_of(pd->ibv.context)->limits;
    const uint32_t limit = kind == AR_KIND_SRQ ? limits->srq_wr : limits->qp_wr;

    *rq = (struct ar_rq){
        .stride = (uint32_t)(sizeof(struct ar_receive) + max_sge * sizeof(struct ibv_sge)),
        .mask = slots - 1,
        .capacity = depth && !limits->grants_exactly ? (uint32_t)ar_min(slots, limit) : depth,
        .max_sge = max_sge,
        .pd_id = pd->id,
        .is_open = kind == AR_KIND_SRQ,
        .shown = &rq->unshown,
        .guard.single_threaded = pd->parent.td,
    };
    const int error = ar_queue_memory_alloc(&rq->memory, pd, kind, (size_t)slots * rq->stride);
    rq->entries = rq->memory.data;
    return error;
}

void ar_rq_aim(struct ar_rq *rq, struct ar_cq *cq, struct ar_target *target)
{
    rq->first_cq = rq->first_cq ?: cq;
    target->rq = rq;
    target->cq = cq;
    target->slots = cq == rq->first_cq ? 1 : 1 + AR_SHARED_SLOTS;
}

void ar_rq_set_open(struct ar_rq *rq, bool is_open)
{
    if (is_open == rq->is_open)
        return;
    ar_guard_lock_second(&rq->guard);
    rq->is_open = is_open;
    rq->end = rq->posted;
    ar_guard_unlock_second(&rq->guard);
}

void ar_rq_show(struct ar_rq *rq, struct ar_receive_counts *shown)
{
    ar_guard_lock_second(&rq->guard);
    shown->posted = rq->posted;
    shown->taken = rq->taken;
    rq->shown = shown;
    ar_guard_unlock_second(&rq->guard);
}

void ar_rq_resize(struct ar_rq *rq, struct ar_rq *resized)
{
    const struct ar_queue_memory old = rq->memory;

    for (uint32_t at = rq->taken; at != rq->posted; at++)
        memcpy(ar_rq_at(resized, at), ar_rq_at(rq, at), rq->stride);
    rq->entries = resized->entries;
    rq->mask = resized->mask;
    rq->capacity = resized->capacity;
    rq->end = rq->posted;
    rq->memory = resized->memory;
    resized->memory = old;
}
