#include "link/local/serve.h"

#include "core/device/polling.h"
#include "core/queue/sq_complete.h"
#include "link/local/bell.h"
#include "link/local/outcome.h"
#include "link/local/pair_life.h"
#include "link/local/respond.h"
#include "link/local/split.h"

enum {
    IDLE_POLLS = 1 << 15, /* after which a ring pair is no longer worth watching */
    POLL_BUDGET_LINES = 64,
    CLOCK_POLLS = 128,
    OWN_POLL_WEIGHT = 32,
    MAX_PASSIVE_SPAN = 1 << 16,
};

/* A peer that claims to poll, yet lets a request wait this long, gets its thread woken. */
#define WAKE_NS (8 * AR_US)
#define WAKE_NS_PER_LINE 32
#define UNPARK_NS (50 * AR_US)
/* The longest gap within a stream, and how long attend() runs before the thread's other work. */
#define STREAM_GAP_NS (100 * AR_US)
#define STREAM_TURN_NS (200 * AR_US)

AR_INLINE bool awaits_head(const struct ar_ring_pair *pair)
{
    return pair->first_outstanding != pair->end_outstanding || pair->starved;
}

AR_INLINE bool needs_attention(const struct ar_ring_pair *pair)
{
    return ar_ring_peek(&pair->requests_in) || awaits_head(pair) ||
           ar_offer_is_open(&pair->theirs->offer);
}

/* Stops watching the ring pairs that have been idle for so many polls. */
static void unwatch(struct ar_engine *engine, uint32_t idle_polls)
{
    struct ar_local_poll_set *poll_set = ar_local_poll_set_of(engine);
    struct ar_ring_pair *dropped[AR_MAX_WATCHED];
    uint32_t count = 0;

    for (uint32_t i = poll_set->watched_count; i--;) {
        if (ar_load_relaxed(&engine->polls) - poll_set->watched[i]->active_at >= idle_polls) {
            dropped[count] = poll_set->watched[i];
            ar_ring_pair_drop_watch(dropped[count++]);
        }
    }
    /* Pairs with ar_ring_pair_notify(): the peer sees the change, or we see what it wrote. */
    if (count)
        ar_fence_peers(engine->device);
    while (count--)
        if (needs_attention(dropped[count]) || ar_ring_peek(&dropped[count]->responses_in))
            ar_engine_ring(engine, dropped[count]->bit);
}

void ar_local_poll_set_unwatch(struct ar_engine *engine)
{
    unwatch(engine, 0);
}

/* The peer's program may have stopped polling, which its own thread notices only after a while. */
AR_COLD static void consider_wake(struct ar_ring_pair *pair)
{
    const uint64_t now_ns = ar_now_ns();
    const uint32_t bell = pair->theirs->bell;

    if (pair->waited_polls == CLOCK_POLLS) {
        const uint32_t lines = pair->requests_out.tail - pair->requests_out.head;
        const struct ar_qp *qp =
            pair->first_outstanding == pair->end_outstanding
                ? NULL
                : pair->outstanding[pair->first_outstanding % AR_RING_LINES].qp;
        const uint32_t oldest_bytes = qp ? ar_sq_at(&qp->sq, qp->sq.completed)->length : 0;

        pair->wake_at_ns = now_ns + WAKE_NS + (uint64_t)lines * WAKE_NS_PER_LINE + oldest_bytes / 4;
    } else if (now_ns >= pair->wake_at_ns && bell) {
        struct ar_doorbell *doorbell = pair->peer->doorbell;

        pair->wake_at_ns = AR_NEVER;
        pair->passive_span = (uint32_t)ar_min(pair->passive_span * 4 + 16, MAX_PASSIVE_SPAN);
        pair->passive_for = pair->passive_span;
        ar_peer_wake(pair->peer, ar_doorbell_request_service(doorbell, ar_bell_slot(bell)));
    }
}

/* Reading the peer's head costs a cache miss, so first wait briefly for a reply that carries it. */
AR_INLINE bool look_at_head(struct ar_ring_pair *pair, bool reads_head_now)
{
    /* Within one process the responder may need this very thread, so count polls faster. */
    const uint32_t weight = pair->peer->is_self ? OWN_POLL_WEIGHT : 1;

    if (!reads_head_now && pair->ack_wait_polls) {
        pair->ack_wait_polls -= (uint32_t)ar_min(weight, pair->ack_wait_polls);
        return false;
    }
    if (ar_requester_catch_up(pair, ar_load_acquire(&pair->theirs->request_head)))
        return true;
    if (!reads_head_now && (pair->waited_polls += weight) % CLOCK_POLLS == 0)
        consider_wake(pair);
    return false;
}

AR_COLD static void end_pair(struct ar_ring_pair *pair)
{
    if (pair->broken) {
        ar_explain("process %d wrote an invalid record into shared memory, which is no longer used",
                   pair->peer->pid);
    } else {
        /* The last records may have come since we looked. */
        ar_requester_catch_up(pair, pair->theirs->request_head);
        ar_respond(pair, AR_RING_LINES);
    }
    ar_ring_pair_close(pair);
}

AR_INLINE bool take_arrivals(struct ar_ring_pair *pair, uint32_t budget, bool reads_head_now)
{
    bool worked = false;

    if (ar_unlikely(ar_offer_is_open(&pair->theirs->offer)))
        worked = ar_split_help(pair);
    if (ar_ring_peek(&pair->requests_in))
        worked |= ar_respond(pair, budget);
    if (awaits_head(pair) || ar_ring_peek(&pair->responses_in))
        worked |= look_at_head(pair, reads_head_now);
    return worked;
}

/* Whether large requests have come lately. */
static bool is_streaming(struct ar_ring_pair *pair, uint64_t now_ns)
{
    const uint32_t offer = (union ar_claims){ar_load_relaxed(&pair->theirs->offer.claims)}.serial;

    if (pair->bulky || offer != pair->offer_seen)
        pair->bulk_ns = now_ns;
    pair->bulky = false;
    pair->offer_seen = offer;
    return now_ns - pair->bulk_ns < STREAM_GAP_NS && !pair->broken;
}

/*
 * While large requests stream to a target that does not poll, its progress thread polls the ring
 * pair instead. It leaves the engine as soon as a thread of the program wants it.
 */
AR_NOINLINE static void attend(struct ar_ring_pair *pair)
{
    struct ar_engine *engine = ar_ring_pair_engine(pair);
    const uint64_t start_ns = ar_now_ns();
    bool streams = ar_guard_is_helper() && !engine->polling && is_streaming(pair, start_ns);

    if (streams && ar_ring_pair_shares_cpu(pair)) {
        ar_progress_change_cpu();
        streams = false;
    }
    if (!streams && !pair->attended)
        return;
    if (!pair->attended) {
        pair->attended = true;
        ar_ring_pair_publish_bell(pair);
    }
    for (uint64_t now_ns = start_ns; streams && now_ns - start_ns < STREAM_TURN_NS &&
                                     !ar_load_relaxed(&engine->guard.waiters);) {
        bool worked = false;

        for (uint32_t polls = 0; polls < 16 && !worked; polls++)
            worked = take_arrivals(pair, POLL_BUDGET_LINES, true);
        now_ns = ar_now_ns();
        streams = is_streaming(pair, now_ns);
    }
    if (!streams) {
        pair->attended = false;
        ar_ring_pair_publish_bell(pair);
        /* Pairs with ar_ring_pair_notify(): the peer sees the change, or we see what it wrote. */
        ar_fence_peers(engine->device);
    }
    ar_engine_ring(engine, pair->bit);
}

static void unpark(struct ar_timer *timer)
{
    ar_ring_pair_drain(ar_container_of(timer, struct ar_ring_pair, unpark));
}

/* Only reached when there may be something to do. */
/* `reads_head_now` skips the wait for a reply that would bring the head along. */
static bool serve_pair(struct ar_ring_pair *pair, bool reads_head_now)
{
    struct ar_engine *engine = ar_ring_pair_engine(pair);
    const bool worked =
        take_arrivals(pair, engine->thorough ? AR_RING_LINES : POLL_BUDGET_LINES, reads_head_now);

    if (worked)
        pair->active_at = ar_load_relaxed(&engine->polls);
    if (ar_unlikely(pair->broken || (reads_head_now && pair->theirs->closed))) {
        end_pair(pair);
        return true;
    }
    if (ar_likely(pair->watched))
        return worked;

    attend(pair);
    ar_ring_pair_watch(pair);
    if (pair->watched || !ar_ring_peek(&pair->requests_in))
        return worked;
    pair->unpark.fire = unpark;
    if (pair->parked_until_ns)
        ar_timer_set(engine, &pair->unpark, ar_now_ns() + UNPARK_NS);
    else if (worked)
        ar_engine_ring(engine, pair->bit);
    return worked;
}

void ar_ring_pair_drain(struct ar_ring_pair *pair)
{
    serve_pair(pair, true);
}

AR_NOINLINE static bool serve_doorbell(struct ar_engine *engine)
{
    const struct ar_local_poll_set *poll_set = ar_local_poll_set_of(engine);
    bool worked = false;

    for (uint64_t bits = atomic_exchange(&engine->bell->pending, 0); bits; bits &= bits - 1)
        ar_list_for_each(struct ar_ring_pair, pair, &poll_set->pairs[__builtin_ctzll(bits)],
                         bit_node)
            worked |= serve_pair(pair, true);
    return worked;
}

AR_COLD static void watch_deferred(struct ar_local_poll_set *poll_set)
{
    for (uint64_t bits = poll_set->deferred_bits; bits; bits &= bits - 1)
        ar_list_for_each(struct ar_ring_pair, pair, &poll_set->pairs[__builtin_ctzll(bits)],
                         bit_node)
            if (!pair->watched && awaits_head(pair))
                ar_ring_pair_watch(pair);
    poll_set->deferred_bits = 0;
}

bool ar_local_poll_set_serve(struct ar_engine *engine)
{
    struct ar_local_poll_set *poll_set = ar_local_poll_set_of(engine);
    bool worked = false;

    if (ar_unlikely(poll_set->deferred_bits) && engine->polling)
        watch_deferred(poll_set);
    for (uint32_t i = poll_set->watched_count; i--;) {
        struct ar_ring_pair *pair = poll_set->watched[i];

        if (needs_attention(pair) || ar_unlikely(ar_ring_peek(&pair->responses_in)))
            worked |= serve_pair(pair, engine->thorough);
    }
    if (ar_unlikely(ar_load_relaxed(&engine->bell->pending)))
        worked |= serve_doorbell(engine);
    if (ar_unlikely(ar_load_relaxed(&engine->polls) % IDLE_POLLS == 0) &&
        poll_set->watched_count > 1)
        unwatch(engine, IDLE_POLLS);
    return worked;
}
