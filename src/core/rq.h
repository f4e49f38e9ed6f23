/* A receive queue: a QP's own, or the inside of an SRQ. */
#pragma once

#include "core/pd.h"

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
    struct ar_queue_memory memory;
};

static inline struct ar_receive *ar_rq_at(const struct ar_rq *rq, uint32_t index)
{
    return (struct ar_receive *)(rq->entries + (size_t)(index & rq->mask) * rq->stride);
}

/* Rounds the depth up. Returns 0 or ENOMEM. */
int ar_rq_init(struct ar_rq *rq, struct ar_pd *pd, enum ar_kind kind, uint32_t depth,
               uint32_t max_sge);

int ar_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int ar_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
