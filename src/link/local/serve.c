/*
 * Which channels a poll looks at. A few busy ones are watched: their lanes are read directly, and
 * the peer rings no bell. The rest cost nothing until their bit appears in the engine's bell.
 */
#include <linux/membarrier.h>

#include "base/log.h"
#include "base/sys.h"
#include "core/polling.h"
#include "link/local/channel.h"
#include "link/local/connection.h"
#include "link/local/split.h"

enum {
    IDLE_POLLS = 1 << 15, /* after which a channel is no longer worth watching */
    POLL_BUDGET_LINES = 64,
    CLOCK_POLLS = 128,
    OWN_POLL_WEIGHT = 32,
    MAX_PASSIVE_SPAN = 1 << 16,
};

/* A peer that claims to poll, yet lets a request wait this long, gets its thread woken. */
#define NUDGE_NS (8 * AR_US)
#define NUDGE_NS_PER_LINE 32
#define UNPARK_NS (50 * AR_US)
/* The progress thread stays with a stream through such gaps, and does its other work so often. */
#define STREAM_GAP_NS (100 * AR_US)
#define STREAM_TURN_NS (200 * AR_US)

void ar_fence_peers(void)
{
    if (ar_published.directory->fences_peers)
        ar_membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
    ar_full_fence();
}

void ar_channel_publish_bell(const struct ar_channel *channel)
{
    channel->mine->bell = AR_BELL_VALID |
                          (channel->watched || channel->attended ? AR_BELL_WATCHED : 0) |
                          (ar_channel_engine(channel)->slot * AR_BELL_BITS + channel->bit);
}

void ar_channel_ring(const struct ar_channel *channel, bool only_if_starved)
{
    /* Pairs with the fences after a change of the bell and of the starved flag. */
    ar_full_fence();
    const uint32_t bell = channel->theirs->bell;

    if (bell && (!only_if_starved || channel->theirs->starved))
        ar_peer_wake(channel->peer, ar_doorbell_ring(channel->peer->doorbell, ar_bell_slot(bell),
                                                     bell % AR_BELL_BITS));
}

void ar_channel_starve(struct ar_channel *channel)
{
    if (channel->starved)
        return;
    channel->starved = true;
    /* A watched channel is looked at anyway, and publishes the flag when that ends. */
    if (!channel->watched) {
        channel->mine->starved = true;
        ar_engine_ring(ar_channel_engine(channel), channel->bit);
    }
}

void ar_channel_watch(struct ar_channel *channel)
{
    const struct ar_engine *engine = ar_channel_engine(channel);
    struct ar_switchboard *board = ar_switchboard_of(engine);

    /* Only a watched channel notices that the peer has stopped polling. */
    if (!engine->polling && channel->first_flight != channel->end_flight)
        board->deferred_bits |= UINT64_C(1) << channel->bit;
    if (!engine->polling || board->watched_count == AR_MAX_WATCHED)
        return;
    board->watched[board->watched_count++] = channel;
    channel->watched = true;
    channel->attended = false;
    channel->active_at = ar_load_relaxed(&engine->polls);
    channel->mine->starved = false;
    ar_channel_publish_bell(channel);
}

void ar_channel_drop_watch(struct ar_channel *channel)
{
    struct ar_switchboard *board = ar_switchboard_of(ar_channel_engine(channel));

    for (uint32_t i = 0; i < board->watched_count; i++)
        if (board->watched[i] == channel)
            board->watched[i] = board->watched[--board->watched_count];
    channel->watched = false;
    channel->mine->starved = channel->starved;
    ar_channel_publish_bell(channel);
}

AR_INLINE bool awaits_head(const struct ar_channel *channel)
{
    return channel->first_flight != channel->end_flight || channel->starved;
}

AR_INLINE bool needs_attention(const struct ar_channel *channel)
{
    return ar_lane_peek(&channel->requests_in) || awaits_head(channel) ||
           ar_offer_is_open(&channel->theirs->offer);
}

/* Stops watching the channels that have been idle for so many polls. */
static void unwatch(struct ar_engine *engine, uint32_t idle_polls)
{
    struct ar_switchboard *board = ar_switchboard_of(engine);
    struct ar_channel *dropped[AR_MAX_WATCHED];
    uint32_t count = 0;

    for (uint32_t i = board->watched_count; i--;) {
        if (ar_load_relaxed(&engine->polls) - board->watched[i]->active_at >= idle_polls) {
            dropped[count] = board->watched[i];
            ar_channel_drop_watch(dropped[count++]);
        }
    }
    /* Pairs with ar_channel_notify(): the peer sees the change, or we see what it wrote. */
    if (count)
        ar_fence_peers();
    while (count--)
        if (needs_attention(dropped[count]) || ar_lane_peek(&dropped[count]->responses_in))
            ar_engine_ring(engine, dropped[count]->bit);
}

void ar_switchboard_unwatch(struct ar_engine *engine)
{
    unwatch(engine, 0);
}

/* The peer's program may have stopped polling, which its own thread notices only after a while. */
AR_COLD static void consider_nudge(struct ar_channel *channel)
{
    const uint64_t now_ns = ar_now_ns();
    const uint32_t bell = channel->theirs->bell;

    if (channel->waited_polls == CLOCK_POLLS) {
        const uint32_t lines = channel->requests_out.tail - channel->requests_out.head;
        channel->nudge_at_ns =
            now_ns + NUDGE_NS + (uint64_t)lines * NUDGE_NS_PER_LINE + ar_flight_bytes(channel) / 4;
    } else if (now_ns >= channel->nudge_at_ns && bell) {
        struct ar_doorbell *doorbell = channel->peer->doorbell;

        channel->nudge_at_ns = AR_NEVER;
        channel->passive_span = (uint32_t)ar_min(channel->passive_span * 4 + 16, MAX_PASSIVE_SPAN);
        channel->passive_for = channel->passive_span;
        ar_peer_wake(channel->peer, ar_doorbell_summon(doorbell, ar_bell_slot(bell)));
    }
}

/* Reading the peer's head moves a cache line, which a prompt reply makes unnecessary. */
AR_INLINE bool look_at_head(struct ar_channel *channel, bool thorough)
{
    /* The other end may be this very thread's, and an interpreter's polls are far apart. */
    const uint32_t weight = channel->peer->is_self ? OWN_POLL_WEIGHT : 1;

    if (!thorough && channel->patience) {
        channel->patience -= (uint32_t)ar_min(weight, channel->patience);
        return false;
    }
    if (ar_requester_catch_up(channel, ar_load_acquire(&channel->theirs->request_head)))
        return true;
    if (!thorough && (channel->waited_polls += weight) % CLOCK_POLLS == 0)
        consider_nudge(channel);
    return false;
}

AR_COLD static void end_channel(struct ar_channel *channel)
{
    if (channel->broken) {
        ar_explain("process %d wrote nonsense into shared memory, which is no longer used",
                   channel->peer->pid);
    } else {
        /* The last records may have come since we looked. */
        ar_requester_catch_up(channel, channel->theirs->request_head);
        ar_respond(channel, AR_LANE_LINES);
    }
    ar_channel_close(channel);
}

AR_INLINE bool take_arrivals(struct ar_channel *channel, uint32_t budget, bool thorough)
{
    bool worked = false;

    if (ar_unlikely(ar_offer_is_open(&channel->theirs->offer)))
        worked = ar_split_help(channel);
    if (ar_lane_peek(&channel->requests_in))
        worked |= ar_respond(channel, budget);
    if (awaits_head(channel) || ar_lane_peek(&channel->responses_in))
        worked |= look_at_head(channel, thorough);
    return worked;
}

/* Whether large requests have come lately. */
static bool is_streaming(struct ar_channel *channel, uint64_t now_ns)
{
    const uint32_t offer =
        (union ar_claims){ar_load_relaxed(&channel->theirs->offer.claims)}.serial;

    if (channel->bulky || offer != channel->offer_seen)
        channel->bulk_ns = now_ns;
    channel->bulky = false;
    channel->offer_seen = offer;
    return now_ns - channel->bulk_ns < STREAM_GAP_NS && !channel->broken;
}

/*
 * A passive target lends its core to a stream: its progress thread looks at the channel as a
 * polling thread would. It leaves the engine as soon as a thread of the program wants it.
 */
AR_NOINLINE static void attend(struct ar_channel *channel)
{
    struct ar_engine *engine = ar_channel_engine(channel);
    const uint64_t start_ns = ar_now_ns();
    bool streams = ar_guard_is_helper() && !engine->polling && is_streaming(channel, start_ns);

    if (streams && ar_channel_shares_cpu(channel)) {
        ar_progress_change_cpu();
        streams = false;
    }
    if (!streams && !channel->attended)
        return;
    if (!channel->attended) {
        channel->attended = true;
        ar_channel_publish_bell(channel);
    }
    for (uint64_t now_ns = start_ns; streams && now_ns - start_ns < STREAM_TURN_NS &&
                                     !ar_load_relaxed(&engine->guard.waiters);) {
        bool worked = false;

        for (uint32_t polls = 0; polls < 16 && !worked; polls++)
            worked = take_arrivals(channel, POLL_BUDGET_LINES, true);
        now_ns = ar_now_ns();
        streams = is_streaming(channel, now_ns);
    }
    if (!streams) {
        channel->attended = false;
        ar_channel_publish_bell(channel);
        /* Pairs with ar_channel_notify(): the peer sees the change, or we see what it wrote. */
        ar_fence_peers();
    }
    ar_engine_ring(engine, channel->bit);
}

/* Only reached when there may be something to do. */
static bool serve_channel(struct ar_channel *channel, bool thorough)
{
    struct ar_engine *engine = ar_channel_engine(channel);
    const bool worked =
        take_arrivals(channel, engine->thorough ? AR_LANE_LINES : POLL_BUDGET_LINES, thorough);

    if (worked)
        channel->active_at = ar_load_relaxed(&engine->polls);
    if (ar_unlikely(channel->broken || (thorough && channel->theirs->closed))) {
        end_channel(channel);
        return true;
    }
    if (ar_likely(channel->watched))
        return worked;

    attend(channel);
    ar_channel_watch(channel);
    if (channel->watched || !ar_lane_peek(&channel->requests_in))
        return worked;
    if (channel->parked_until_ns)
        ar_timer_set(engine, &channel->unpark, ar_now_ns() + UNPARK_NS);
    else if (worked)
        ar_engine_ring(engine, channel->bit);
    return worked;
}

void ar_channel_drain(struct ar_channel *channel)
{
    serve_channel(channel, true);
}

AR_NOINLINE static bool answer_bell(struct ar_engine *engine)
{
    const struct ar_switchboard *board = ar_switchboard_of(engine);
    bool worked = false;

    for (uint64_t bits = atomic_exchange(&engine->bell->pending, 0); bits; bits &= bits - 1)
        ar_list_for_each(struct ar_channel, channel, &board->channels[__builtin_ctzll(bits)],
                         bit_node)
            worked |= serve_channel(channel, true);
    return worked;
}

AR_COLD static void watch_deferred(struct ar_switchboard *board)
{
    for (uint64_t bits = board->deferred_bits; bits; bits &= bits - 1)
        ar_list_for_each(struct ar_channel, channel, &board->channels[__builtin_ctzll(bits)],
                         bit_node)
            if (!channel->watched && awaits_head(channel))
                ar_channel_watch(channel);
    board->deferred_bits = 0;
}

bool ar_switchboard_serve(struct ar_engine *engine)
{
    struct ar_switchboard *board = ar_switchboard_of(engine);
    bool worked = false;

    if (ar_unlikely(board->deferred_bits) && engine->polling)
        watch_deferred(board);
    for (uint32_t i = board->watched_count; i--;) {
        struct ar_channel *channel = board->watched[i];

        if (needs_attention(channel) || ar_unlikely(ar_lane_peek(&channel->responses_in)))
            worked |= serve_channel(channel, engine->thorough);
    }
    if (ar_unlikely(ar_load_relaxed(&engine->bell->pending)))
        worked |= answer_bell(engine);
    if (ar_unlikely(ar_load_relaxed(&engine->polls) % IDLE_POLLS == 0) && board->watched_count > 1)
        unwatch(engine, IDLE_POLLS);
    return worked;
}
