/*
 * How the two sides of a ring pair notify each other. A side that watches the pair reads its rings
 * at every poll. Otherwise its peer sets the pair's bit in the engine's doorbell. Call these inside
 * the engine.
 */
#pragma once

#include "link/local/ring_pair.h"

void ar_ring_pair_watch(struct ar_ring_pair *pair);
void ar_ring_pair_drop_watch(struct ar_ring_pair *pair);
void ar_ring_pair_publish_bell(const struct ar_ring_pair *pair);
/* Asks the peer to signal when it frees room in a ring. */
void ar_ring_pair_starve(struct ar_ring_pair *pair);
void ar_ring_pair_signal(const struct ar_ring_pair *pair, bool only_if_starved);

/* Runs membarrier() on the peers' threads. Where that is missing, they fence for themselves. */
void ar_fence_peers(const struct ar_device *device);

/* Orders a store before a load. Pairs with the peer's ar_fence_peers(), which bears the cost. */
AR_INLINE void ar_light_fence(const struct ar_peer *peer)
{
    if (ar_unlikely(peer->needs_fence))
        ar_full_fence();
    atomic_signal_fence(memory_order_seq_cst);
}

/* Tells the peer to look at the ring pair, unless it does so anyway. */
AR_INLINE void ar_ring_pair_notify(const struct ar_ring_pair *pair, bool only_if_starved)
{
    ar_light_fence(pair->peer);
    if (!(ar_load_relaxed(&pair->theirs->bell) & AR_BELL_WATCHED))
        ar_ring_pair_signal(pair, only_if_starved);
}
