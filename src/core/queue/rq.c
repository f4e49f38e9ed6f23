#include "core/queue/rq.h"

int ar_rq_init(struct ar_rq *rq, struct ar_pd *pd, enum ar_kind kind, uint32_t depth,
               uint32_t max_sge)
{
    const uint32_t slots = ar_ceil_pow2(depth);
    const struct ar_limits *limits = &ar_device_of(pd->ibv.context)->limits;
    const uint32_t limit = kind == AR_KIND_SRQ ? limits->srq_wr : limits->qp_wr;

    *rq = (struct ar_rq){
        .stride = (uint32_t)(sizeof(struct ar_receive) + max_sge * sizeof(struct ibv_sge)),
        .mask = slots - 1,
        .capacity = depth ? (uint32_t)ar_min(slots, limit) : 0,
        .max_sge = max_sge,
        .pd_id = pd->id,
    };
    const int error = ar_queue_memory_alloc(&rq->memory, pd, kind, (size_t)slots * rq->stride);
    rq->entries = rq->memory.data;
    return error;
}
