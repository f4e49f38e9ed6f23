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

void ar_ring_pair_wake_thread(const struct ar_ring_pair *pair, uint32_t bell)
{
    ar_peer_wake(pair->peer, ar_doorbell_request_service(pair->peer->doorbell, ar_bell_slot(bell)));
}

void ar_ring_pair_break(struct ar_ring_pair *pair)
{
    pair->broken = true;
    ar_engine_ring(ar_ring_pair_engine(pair), pair->bit);
}

void ar_ring_pair_starve(struct ar_ring_pair *pair)
{
    if (pair->starved)
        return;
    pair->starved = true;
    /* A watched pair is polled anyway; ar_ring_pair_drop_watch() publishes the flag. */
    if (pair->watched)
        return;
    /* Pairs with the peer's fence after it moves a head: it sees the flag, or we see the head. */
    pair->mine->starved = true;
    ar_full_fence();
    if (ar_ring_pair_has_outcomes(pair) || ar_ring_peek(&pair->requests_in))
        ar_engine_ring(ar_ring_pair_engine(pair), pair->bit);
}

void ar_ring_pair_set_backstop(struct ar_ring_pair *pair)
{
    if (ar_timer_pending(&pair->backstop))
        return;
    pair->is_impatient = false;
    pair->backstop_head = pair->requests_out.head;
    /* On a common grid, so that one wake-up serves every ring pair. */
    ar_timer_set(ar_ring_pair_engine(pair), &pair->backstop,
                 (ar_now_ns() + AR_BACKSTOP_NS) / AR_TICK_NS * AR_TICK_NS);
}

void ar_ring_pair_await(struct ar_ring_pair *pair)
{
    ar_ring_pair_watch(pair);
    if (pair->watched)
        return;
    ar_local_poll_set_of(ar_ring_pair_engine(pair))->deferred_bits |= UINT64_C(1) << pair->bit;
    ar_ring_pair_set_backstop(pair);
}

/* Changes with any traffic. */
static uint32_t traffic_of(const struct ar_ring_pair *pair)
{
    return pair->requests_in.head + pair->requests_out.head + pair->requests_out.tail +
           (union ar_claims){ar_load_relaxed(&pair->theirs->offer.claims)}.serial;
}

/* Leaves a mark in the doorbell for what has arrived meanwhile. */
static void unwatch(struct ar_local_poll_set *poll_set, bool only_idle)
{
    struct ar_ring_pair *dropped[AR_MAX_WATCHED];
    uint32_t count = 0;

    for (uint32_t i = poll_set->watched_count; i--;) {
        struct ar_ring_pair *pair = poll_set->watched[i];
        const uint32_t traffic = traffic_of(pair);

        if (!only_idle || traffic == pair->traffic_seen)
            ar_ring_pair_drop_watch(dropped[count++] = pair);
        pair->traffic_seen = traffic;
    }
    /* Pairs with ar_ring_pair_is_watched(): the peer sees the change, or we see what it wrote. */
    if (count)
        ar_fence_peers(poll_set->engine->device);
    while (count--) {
        struct ar_ring_pair *pair = dropped[count];

        if (ar_ring_pair_has_requests(pair) || ar_ring_pair_has_outcomes(pair))
            poll_set->engine->bell->pending |= UINT64_C(1) << pair->bit;
        if (ar_ring_pair_awaits_head(pair))
            ar_ring_pair_set_backstop(pair);
    }
}

static void unwatch_idle(struct ar_timer *timer)
{
    struct ar_local_poll_set *poll_set =
        ar_container_of(timer, struct ar_local_poll_set, idle_timer);

    unwatch(poll_set, true);
    if (poll_set->watched_count > 1)
        ar_timer_set(poll_set->engine, timer, ar_now_ns() + AR_UNWATCH_NS);
}

void ar_ring_pair_watch(struct ar_ring_pair *pair)
{
    struct ar_engine *engine = ar_ring_pair_engine(pair);
    struct ar_local_poll_set *poll_set = ar_local_poll_set_of(engine);

    if (!engine->polling || poll_set->watched_count == AR_MAX_WATCHED)
        return;
    poll_set->watched[poll_set->watched_count++] = pair;
    pair->watched = true;
    pair->attended = false;
    pair->traffic_seen = traffic_of(pair) - 1;
    pair->mine->starved = false;
    ar_ring_pair_publish_bell(pair);
    poll_set->idle_timer.fire = unwatch_idle;
    if (poll_set->watched_count > 1 && !ar_timer_pending(&poll_set->idle_timer))
        ar_timer_set(engine, &poll_set->idle_timer, ar_now_ns() + AR_UNWATCH_NS);
}

void ar_ring_pair_drop_watch(struct ar_ring_pair *pair)
{
    struct ar_local_poll_set *poll_set = ar_local_poll_set_of(ar_ring_pair_engine(pair));
    const uint32_t last = --poll_set->watched_count;

    for (uint32_t i = 0; i < last; i++)
        if (poll_set->watched[i] == pair)
            poll_set->watched[i] = poll_set->watched[last];
    poll_set->watched[last] = NULL;
    pair->watched = false;
    ar_ring_pair_publish_seen(pair);
    pair->mine->starved = pair->starved;
    ar_ring_pair_publish_bell(pair);
}

void ar_local_poll_set_follow_polling(struct ar_engine *engine)
{
    struct ar_local_poll_set *poll_set = ar_local_poll_set_of(engine);

    if (!engine->polling) {
        ar_timer_cancel(&poll_set->idle_timer);
        unwatch(poll_set, false);
        return;
    }
    for (uint64_t bits = poll_set->deferred_bits; bits; bits &= bits - 1)
        ar_list_for_each(struct ar_ring_pair, pair, &poll_set->pairs[__builtin_ctzll(bits)],
                         bit_node)
            if (!pair->watched && ar_ring_pair_awaits_head(pair))
                ar_ring_pair_watch(pair);
    poll_set->deferred_bits = 0;
}
