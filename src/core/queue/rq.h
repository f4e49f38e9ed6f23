/*
 * A receive queue: a QP's own, or the inside of an SRQ. Posters have a guard of their own, and the
 * engine takes what they have published. Indexes count up for ever: retired <= taken <= posted.
 */
#pragma once

#include "core/queue/cq.h"

struct ar_receive {
    uint64_t wr_id;
    uint32_t sge_count;
    struct ibv_sge sges[];
};

struct ar_rq {
    /* Changed only with both guards. */
    char *entries;
    uint32_t stride;
    uint32_t mask;
    uint32_t capacity;
    uint32_t max_sge;
    uint32_t pd_id;                  /* of their lkeys */
    bool is_open;                    /* else a receive is refused or flushed, inside the engine */
    struct ar_receive_counts *shown; /* a copy for peers, or `unshown` */

    /* The posters'. */
    _Alignas(AR_CACHE_LINE) struct ar_guard guard;
    _Atomic uint32_t posted;
    uint32_t end; /* there is room up to here, and maybe more by now */
    struct ar_receive_counts unshown;
    _Atomic bool was_deep; /* for a layer that looks for late receives */

    /* The engine's. */
    _Alignas(AR_CACHE_LINE) uint32_t taken; /* by arriving messages */
    uint32_t limit;                         /* of an SRQ; 0 while not armed */
    struct ar_retired retired;
    const struct ar_cq *first_cq;
    struct ar_queue_memory memory;
};

/* What an arriving request uses: a QP's own, or those of the XRC SRQ that the request names. */
struct ar_target {
    struct ar_rq *rq;
    struct ar_cq *cq;
    uint32_t slots; /* of a receive's CQE */
    uint32_t pd_id; /* of its rkeys */
};

/* The receives that no message has taken. The load pairs with the poster's store. */
static inline uint32_t ar_rq_available(const struct ar_rq *rq)
{
    return ar_load_acquire(&rq->posted) - rq->taken;
}

AR_INLINE void ar_rq_advance(struct ar_rq *rq, uint32_t count)
{
    rq->taken += count;
    ar_add_release(&rq->shown->taken, count);
}

static inline struct ar_receive *ar_rq_at(const struct ar_rq *rq, uint32_t index)
{
    return (struct ar_receive *)(rq->entries + (size_t)(index & rq->mask) * rq->stride);
}

/* Rounds the depth up. Returns 0 or ENOMEM. */
int ar_rq_init(struct ar_rq *rq, struct ar_pd *pd, enum ar_kind kind, uint32_t depth,
               uint32_t max_sge);

/* The rest run inside the engine. */

/* Makes `target` lead to this queue, with its completions on `cq`. */
void ar_rq_aim(struct ar_rq *rq, struct ar_cq *cq, struct ar_target *target);
/* Once this has closed the queue, no poster is adding to it. */
void ar_rq_set_open(struct ar_rq *rq, bool is_open);
/* Keeps a copy of its indexes there from now on. */
void ar_rq_show(struct ar_rq *rq, struct ar_receive_counts *shown);
/* With both guards: moves the receives into the memory of `resized`, which gets the old memory. */
void ar_rq_resize(struct ar_rq *rq, struct ar_rq *resized);
