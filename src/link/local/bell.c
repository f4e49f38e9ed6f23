#include "link/local/bell.h"

#include <linux/membarrier.h>

#include "core/device/polling.h"

void ar_fence_peers(const struct ar_device *device)
{
    if (device->directory->fences_peers)
        ar_membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
    ar_full_fence();
}

void ar_ring_pair_publish_bell(const struct ar_ring_pair *pair)
{
    pair->mine->bell = AR_BELL_VALID | (pair->watched || pair->attended ? AR_BELL_WATCHED : 0) |
                       (ar_ring_pair_engine(pair)->slot * AR_BELL_BITS + pair->bit);
}

void ar_ring_pair_signal(const struct ar_ring_pair *pair, bool only_if_starved)
{
    /* Pairs with the fences after a change of the bell and of the starved flag. */
    ar_full_fence();
    const uint32_t bell = pair->theirs->bell;

    if (bell && (!only_if_starved || pair->theirs->starved))
        ar_peer_wake(pair->peer, ar_doorbell_ring(pair->peer->doorbell, ar_bell_slot(bell),
                                                  bell % AR_BELL_BITS));
}

void ar_ring_pair_starve(struct ar_ring_pair *pair)
{
    if (pair->starved)
        return;
    pair->starved = true;
    /* A watched pair is polled anyway; ar_ring_pair_drop_watch() publishes the flag. */
    if (!pair->watched) {
        pair->mine->starved = true;
        ar_engine_ring(ar_ring_pair_engine(pair), pair->bit);
    }
}

void ar_ring_pair_watch(struct ar_ring_pair *pair)
{
    const struct ar_engine *engine = ar_ring_pair_engine(pair);
    struct ar_local_poll_set *poll_set = ar_local_poll_set_of(engine);

    /* Watch it once polling starts: only then would we notice that the peer has stopped. */
    if (!engine->polling && pair->first_outstanding != pair->end_outstanding)
        poll_set->deferred_bits |= UINT64_C(1) << pair->bit;
    if (!engine->polling || poll_set->watched_count == AR_MAX_WATCHED)
        return;
    poll_set->watched[poll_set->watched_count++] = pair;
    pair->watched = true;
    pair->attended = false;
    pair->active_at = ar_load_relaxed(&engine->polls);
    pair->mine->starved = false;
    ar_ring_pair_publish_bell(pair);
}

void ar_ring_pair_drop_watch(struct ar_ring_pair *pair)
{
    struct ar_local_poll_set *poll_set = ar_local_poll_set_of(ar_ring_pair_engine(pair));

    for (uint32_t i = 0; i < poll_set->watched_count; i++)
        if (poll_set->watched[i] == pair)
            poll_set->watched[i] = poll_set->watched[--poll_set->watched_count];
    pair->watched = false;
    pair->mine->starved = pair->starved;
    ar_ring_pair_publish_bell(pair);
}
