/*
 * How the two sides of a ring pair get each other's attention. A side that watches the ring pair
 * reads its rings at every poll. Otherwise its peer rings a bit of the engine's bell. Inside the
 * engine.
 */
#pragma once

#include "link/local/ring_pair.h"

void ar_ring_pair_watch(struct ar_ring_pair *pair);
void ar_ring_pair_drop_watch(struct ar_ring_pair *pair);
void ar_ring_pair_publish_bell(const struct ar_ring_pair *pair);
/* Asks to be told when the peer's head moves. */
void ar_ring_pair_starve(struct ar_ring_pair *pair);
void ar_ring_pair_ring_bell(const struct ar_ring_pair *pair, bool only_if_starved);

/* Makes every thread of every peer pass a barrier, unless they fence for themselves. */
void ar_fence_peers(const struct ar_device *device);

/* Between a store and a load that the peer mirrors around ar_fence_peers(). */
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
        ar_ring_pair_ring_bell(pair, only_if_starved);
}
