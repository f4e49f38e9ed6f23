#include "link/local/serve.h"

#include "core/device/idle.h"
#include "core/device/polling.h"
#include "link/local/backstop.h"
#include "link/local/bell.h"
#include "link/local/outcome.h"
#include "link/local/pair_life.h"
#include "link/local/respond.h"
#include "link/local/split.h"

AR_COLD static void end_pair(struct ar_ring_pair *pair)
{
    if (pair->broken) {
        ar_explain("process %d wrote an invalid record into shared memory, which is no longer used",
                   pair->peer->pid);
    } else {
        /* The last records may have come since we looked. */
        ar_requester_catch_up(pair, pair->theirs->request_head);
        if (ar_ring_peek(&pair->requests_in))
            ar_respond(pair, AR_RING_LINES);
    }
    ar_ring_pair_close(pair);
}

static void take_arrivals(struct ar_ring_pair *pair, int32_t budget)
{
    if (ar_offer_is_open(&pair->theirs->offer))
        ar_split_help(pair);
    if (ar_ring_peek(&pair->requests_in))
        ar_respond(pair, budget);
    ar_requester_catch_up(pair, ar_load_acquire(&pair->theirs->request_head));
    ar_ring_pair_publish_seen(pair);
}

/* Whether large requests have come lately. */
static bool is_streaming(struct ar_ring_pair *pair, uint64_t now_ns)
{
    const uint32_t offer = (union ar_claims){ar_load_relaxed(&pair->theirs->offer.claims)}.serial;

    if (pair->bulky || offer != pair->offer_seen)
        pair->bulk_ns = now_ns;
    pair->bulky = false;
    pair->offer_seen = offer;
    return now_ns - pair->bulk_ns < AR_STREAM_GAP_NS && !pair->broken;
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
    for (uint64_t now_ns = start_ns; streams && now_ns - start_ns < AR_STREAM_TURN_NS &&
                                     !ar_load_relaxed(&engine->guard.waiters);) {
        for (uint32_t polls = 0; polls < AR_POLLS_PER_CLOCK && !pair->bulky; polls++)
            take_arrivals(pair, AR_POLL_BUDGET_LINES);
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

static void serve_pair(struct ar_ring_pair *pair, int32_t budget)
{
    struct ar_engine *engine = ar_ring_pair_engine(pair);
    const uint32_t head = pair->requests_in.head;

    take_arrivals(pair, budget);
    if (ar_unlikely(pair->broken || pair->theirs->closed)) {
        end_pair(pair);
        return;
    }
    if (pair->watched)
        return;
    if (ar_guard_is_helper() || pair->attended)
        attend(pair);
    ar_ring_pair_watch(pair);
    if (pair->watched || !ar_ring_peek(&pair->requests_in))
        return;
    pair->unpark.fire = unpark;
    if (pair->parked_until_ns)
        ar_timer_set(engine, &pair->unpark, ar_now_ns() + AR_UNPARK_NS);
    else if (pair->requests_in.head != head)
        ar_engine_ring(engine, pair->bit);
}

void ar_ring_pair_drain(struct ar_ring_pair *pair)
{
    serve_pair(pair, AR_RING_LINES);
}

AR_NOINLINE static void serve_doorbell(struct ar_engine *engine, bool drains)
{
    const struct ar_local_poll_set *poll_set = ar_local_poll_set_of(engine);
    /* What a budget left over would have to be given to the progress thread. */
    const int32_t budget = drains || !engine->polling ? AR_RING_LINES : AR_POLL_BUDGET_LINES;

    for (uint64_t bits = atomic_exchange(&engine->bell->pending, 0); bits; bits &= bits - 1)
        ar_list_for_each(struct ar_ring_pair, pair, &poll_set->pairs[__builtin_ctzll(bits)],
                         bit_node)
            serve_pair(pair, budget);
}

void ar_local_poll_set_drain(struct ar_engine *engine)
{
    const struct ar_local_poll_set *poll_set = ar_local_poll_set_of(engine);

    for (uint32_t i = poll_set->watched_count; i--;)
        ar_ring_pair_drain(poll_set->watched[i]);
    if (engine->bell->pending)
        serve_doorbell(engine, true);
}

AR_INLINE bool should_hurry(const struct ar_ring_pair *pair)
{
    return ar_ring_pair_awaits_head(pair) &&
           !(pair->is_impatient && pair->backstop_head == pair->requests_out.head) && ar_is_idle();
}

AR_NOINLINE static void await_answer(struct ar_ring_pair *pair)
{
    if (ar_now_ns() < pair->answer_by_ns) {
        if (should_hurry(pair))
            ar_backstop_hurry(pair);
        return;
    }
    pair->answer_by_ns = 0;
    pair->signalled_end = pair->requests_out.tail;
    ar_requester_catch_up(pair, ar_load_acquire(&pair->theirs->request_head));
}

/* A request brings the peer's head along, so that is read only when none has come. */
AR_INLINE void poll_pair(struct ar_ring_pair *pair)
{
    uint32_t head = pair->requests_out.head;

    if (ar_unlikely(ar_offer_is_open(&pair->theirs->offer))) {
        take_arrivals(pair, AR_POLL_BUDGET_LINES);
    } else if (ar_ring_peek(&pair->requests_in)) {
        ar_respond(pair, AR_POLL_BUDGET_LINES);
    } else if ((ar_ring_pair_needs_head(pair) &&
                (head = ar_load_acquire(&pair->theirs->request_head)) != pair->requests_out.head) ||
               ar_ring_peek(&pair->responses_in)) {
        ar_requester_catch_up(pair, head);
    } else if (ar_unlikely(pair->answer_by_ns)) {
        await_answer(pair);
    } else if (should_hurry(pair)) {
        ar_backstop_hurry(pair);
    }
}

AR_NOINLINE static void poll_all(struct ar_engine *engine)
{
    const struct ar_local_poll_set *poll_set = ar_local_poll_set_of(engine);

    for (uint32_t i = 0; i < poll_set->watched_count; i++)
        poll_pair(ar_load_stable(&poll_set->watched[i]));
    if (ar_load_relaxed(&engine->bell->pending))
        serve_doorbell(engine, false);
}

void ar_local_poll_set_poll(struct ar_engine *engine)
{
    const struct ar_local_poll_set *poll_set = ar_local_poll_set_of(engine);

    if (poll_set->watched_count == 1 && ar_likely(!ar_load_relaxed(&engine->bell->pending)))
        poll_pair(ar_load_stable(&poll_set->watched[0]));
    else
        poll_all(engine);
}

/* Each field is read at once, and every pointer stays valid, so a stale value does no harm. */
AR_RACY static bool needs_poll(const struct ar_ring_pair *pair)
{
    return ar_ring_pair_has_requests(pair) ||
           (ar_ring_pair_needs_head(pair) ? ar_ring_pair_has_outcomes(pair)
                                          : ar_ring_peek(&pair->responses_in)) ||
           pair->answer_by_ns || should_hurry(pair);
}

bool ar_local_poll_set_has_work(const struct ar_engine *engine)
{
    struct ar_ring_pair *_Atomic const *watched =
        ar_container_of(engine->poll_set, struct ar_local_poll_set, ops)->watched;
    bool has_work = ar_load_relaxed(&engine->bell->pending);

    for (const struct ar_ring_pair *pair; !has_work && (pair = *watched); watched++) {
        ar_guard_set_hazard(pair);
        has_work = *watched != pair || needs_poll(pair);
        ar_guard_set_hazard(NULL);
    }
    return has_work;
}
