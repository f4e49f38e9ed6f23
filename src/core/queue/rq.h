/* A receive queue: a QP's own, or the inside of an SRQ. */
#pragma once

#include "core/queue/cq.h"

struct ar_receive {
    uint64_t wr_id;
    uint32_t sge_count;
    struct ibv_sge sges[];
};

struct ar_rq {
    char *entries;
    uint32_t stride;
    uint32_t mask;
    uint32_t capacity;
    uint32_t max_sge;
    uint32_t posted;
    uint32_t taken;   /* by arriving messages */
    uint32_t retired; /* their completions were polled */
    uint32_t pd_id;   /* of their lkeys */
    uint32_t limit;   /* of an SRQ; 0 while not armed */
    struct ar_queue_memory memory;
};

/* What an arriving request uses: a QP's own, or those of the XRC SRQ that the request names. */
struct ar_target {
    struct ar_rq *rq;
    struct ar_cq *cq;
    uint32_t pd_id; /* of its rkeys */
};

static inline struct ar_receive *ar_rq_at(const struct ar_rq *rq, uint32_t index)
{
    return (struct ar_receive *)(rq->entries + (size_t)(index & rq->mask) * rq->stride);
}

/* Rounds the depth up. Returns 0 or ENOMEM. */
int ar_rq_init(struct ar_rq *rq, struct ar_pd *pd, enum ar_kind kind, uint32_t depth,
               uint32_t max_sge);
