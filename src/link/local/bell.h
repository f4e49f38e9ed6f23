/*
 * How the two sides of a ring pair notify each other. A side that watches the pair reads its rings
 * at every poll. Otherwise its peer sets the pair's bit in the engine's doorbell, and wakes whom it
 * must (wake.h). Call these inside the engine.
 */
#pragma once

#include "link/local/ring_pair.h"

/* Watches it if the engine is polled, and has a place for it. */
void ar_ring_pair_watch(struct ar_ring_pair *pair);
void ar_ring_pair_drop_watch(struct ar_ring_pair *pair);
/* An operation of the poll set. */
void ar_local_poll_set_follow_polling(struct ar_engine *engine);
void ar_ring_pair_publish_bell(const struct ar_ring_pair *pair);

/* After handling ACKs, and before leaving the engine, unless the ring pair is watched. */
static inline void ar_ring_pair_publish_seen(const struct ar_ring_pair *pair)
{
    ar_store_release(&pair->mine->seen_head, pair->requests_out.head);
}

/* We have requests outstanding on a ring pair that we do not watch. */
void ar_ring_pair_await(struct ar_ring_pair *pair);
/* Makes sure that somebody checks, before long, that the peer takes our requests: see backstop.h.
 */
void ar_ring_pair_set_backstop(struct ar_ring_pair *pair);
/* The peer has written an invalid record: has the ring pair closed soon. */
void ar_ring_pair_break(struct ar_ring_pair *pair);
/* Asks the peer to wake us as soon as it moves a head. */
void ar_ring_pair_starve(struct ar_ring_pair *pair);

/* Has the peer's progress thread serve the ring pair: if nobody polls it, and in any case. */
void ar_ring_pair_signal(const struct ar_ring_pair *pair, bool only_if_starved);
void ar_ring_pair_wake_thread(const struct ar_ring_pair *pair, uint32_t bell);

/* Runs membarrier() on the peers' threads. Where that is missing, they fence for themselves. */
void ar_fence_peers(const struct ar_device *device);

/* After a store to the ring pair: whether the peer is sure to see it without being told. */
AR_INLINE bool ar_ring_pair_is_watched(const struct ar_ring_pair *pair)
{
    /* Orders the store before the load. The peer's ar_fence_peers() usually bears the cost. */
    if (ar_unlikely(pair->needs_fence))
        ar_full_fence();
    atomic_signal_fence(memory_order_seq_cst);
    return ar_likely(ar_load_relaxed(&pair->theirs->bell) & AR_BELL_WATCHED);
}

AR_INLINE void ar_ring_pair_notify(const struct ar_ring_pair *pair, bool only_if_starved)
{
    if (!ar_ring_pair_is_watched(pair))
        ar_ring_pair_signal(pair, only_if_starved);
}
