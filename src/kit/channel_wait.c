/* Takes a channel's completions, and waits for them: by polling at first, and then asleep. */
#include <poll.h>

#include "kit/channel.h"

#define BATCH 32
#define POLLS_PER_CLOCK_READ 64
#define SOCKET_CHECK_NS AR_MS
#define ALL_EVENTS (ANYRDMA_CHANNEL_READABLE | ANYRDMA_CHANNEL_WRITABLE | ANYRDMA_CHANNEL_FLUSHED)

AR_COLD static void on_failure(struct anyrdma_channel *channel, enum ibv_wc_status status)
{
    /* A flush follows when the manager, which knows better why, breaks the QP. */
    const bool lost = status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_WR_FLUSH_ERR;

    ar_channel_break(channel, ar_fail(lost ? ECONNRESET : EIO, "%s: %s",
                                      lost ? "the peer is out of reach" : "a request failed",
                                      ibv_wc_status_str(status)));
}

AR_INLINE bool take_completions(struct anyrdma_channel *channel)
{
    struct ibv_wc completions[BATCH];
    const int count = ibv_poll_cq(channel->domain.cq, BATCH, completions);

    if (ar_unlikely(count < 0))
        ar_channel_break(channel, ar_fail(EIO, "cannot poll the CQ"));
    for (int i = 0; i < count; i++) {
        const struct ibv_wc *completion = &completions[i];

        if (ar_unlikely(completion->status != IBV_WC_SUCCESS))
            on_failure(channel, completion->status);
        else if (completion->wr_id & AR_SEND_TAG)
            ar_channel_retire(channel, completion->wr_id >> 1);
        else
            ar_channel_on_receive(channel, completion);
    }
    return count > 0;
}

static bool nothing_is_under_way(const struct anyrdma_channel *channel)
{
    return channel->started && !channel->backlog_count && channel->retired >= channel->last_message;
}

/* Tells the peer, stops the QP, and keeps the messages that had arrived. */
AR_COLD static void end(struct anyrdma_channel *channel)
{
    ar_channel_check_socket(channel);
    anyrdma_connection_destroy(channel->connection);
    channel->connection = NULL;
    while (take_completions(channel))
        continue;
    channel->all_delivered |= nothing_is_under_way(channel);
    ar_channel_drop_outgoing(channel);
    channel->ended = true;
}

AR_INLINE bool progress(struct anyrdma_channel *channel)
{
    if (ar_unlikely(!channel->started || channel->error)) {
        if (!channel->error)
            ar_channel_check_socket(channel);
        if (channel->error && !channel->ended)
            end(channel);
        if (!channel->started || channel->error)
            return false;
        ar_channel_pump(channel);
    }
    if (!take_completions(channel))
        return false;
    ar_channel_pump(channel);
    return true;
}

bool ar_channel_progress(struct anyrdma_channel *channel)
{
    return progress(channel);
}

static bool is_flushed(const struct anyrdma_channel *channel)
{
    if (channel->error)
        return channel->ended && channel->all_delivered;
    return nothing_is_under_way(channel);
}

/* Runs when none of `events` holds: returns why none ever will, or 0. */
static int look_for_obstacle(struct anyrdma_channel *channel, uint32_t events)
{
    if (channel->ended)
        return ar_channel_error(channel);
    if (events & ANYRDMA_CHANNEL_FLUSHED)
        ar_channel_request_receipt(channel);
    if (!channel->short_of_memory || channel->fetch_bytes)
        return 0;
    ar_channel_pump(channel);
    if (channel->short_of_memory)
        return ar_fail(ENOMEM, "cannot fetch the next message: %s", anyrdma_error_message());
    return 0;
}

/* Those of `events` that hold, or an error, or 0. */
AR_INLINE int examine(struct anyrdma_channel *channel, uint32_t events, bool yielding)
{
    int ready = 0;

    if (events & ANYRDMA_CHANNEL_READABLE && ar_channel_is_readable(channel))
        ready |= ANYRDMA_CHANNEL_READABLE;
    if (events & ANYRDMA_CHANNEL_WRITABLE && ar_channel_is_writable(channel))
        ready |= ANYRDMA_CHANNEL_WRITABLE;
    if (events & ANYRDMA_CHANNEL_FLUSHED && is_flushed(channel))
        ready |= ANYRDMA_CHANNEL_FLUSHED;
    if (ready)
        return ready;
    if (yielding && !channel->error && ar_channel_inbox_is_ready(channel))
        ready = ar_channel_set_aside(channel);
    if (!ready && (channel->ended || channel->short_of_memory || events & ANYRDMA_CHANNEL_FLUSHED))
        ready = look_for_obstacle(channel, events);
    return ready;
}

/* Works until the CQ is empty. The result is examine()'s, and 0 means that the channel lives. */
static int settle(struct anyrdma_channel *channel, uint32_t events, bool yielding)
{
    for (;;) {
        const bool busy = ar_channel_progress(channel);
        const int ready = examine(channel, events, yielding);

        if (ready || (!busy && !channel->error))
            return ready;
    }
}

static int arm(struct anyrdma_channel *channel, uint32_t events, bool yielding)
{
    if (!channel->error) {
        const int status = ar_domain_arm(&channel->domain);

        if (status)
            ar_channel_break(channel, -EIO);
        ar_channel_check_socket(channel);
        ar_channel_pump(channel);
    }
    return settle(channel, events, yielding);
}

/* A peer's death shows on the socket alone, if we have nothing under way. */
static void check_socket_at_times(struct anyrdma_channel *channel)
{
    const uint64_t now = ar_clock_ns(CLOCK_MONOTONIC_COARSE);

    if (now < channel->next_check_ns || channel->error)
        return;
    channel->next_check_ns = now + SOCKET_CHECK_NS;
    ar_channel_check_socket(channel);
}

AR_INLINE int poll_briefly(struct anyrdma_channel *channel, uint32_t events, bool yielding)
{
    int ready = 0;

    for (int i = 0; i < POLLS_PER_CLOCK_READ && !ready; i++) {
        progress(channel);
        ready = examine(channel, events, yielding);
    }
    return ready;
}

static int sleep_until(struct anyrdma_channel *channel, uint32_t events, uint64_t deadline_ns,
                       bool yielding)
{
    struct pollfd descriptor = {.fd = anyrdma_channel_fd(channel), .events = POLLIN};
    const int ready = arm(channel, events, yielding);

    if (ready)
        return ready;
    if (poll(&descriptor, 1, ar_remaining_ms(deadline_ns)) < 0 && errno != EINTR)
        return ar_fail_system(errno, "cannot wait for the channel");
    ar_channel_progress(channel);
    return examine(channel, events, yielding);
}

int ar_channel_await(struct anyrdma_channel *channel, uint32_t events, int timeout_ms,
                     bool yielding)
{
    const bool spins = channel->options.spin_ns >= AR_US && channel->started;
    int ready = examine(channel, events, yielding);

    if (!ready && !timeout_ms) {
        check_socket_at_times(channel);
        ready = settle(channel, events, yielding);
        return ready ? ready : ar_fail_again();
    }
    /* The clock is left alone for as long as a quick answer takes. */
    if (!ready && spins)
        ready = poll_briefly(channel, events, yielding);
    if (ready)
        return ready;

    const uint64_t deadline_ns = ar_deadline_ns(timeout_ms);
    uint64_t busy_ns = ar_now_ns();
    uint64_t retired = channel->retired;

    for (uint64_t now = busy_ns; !ready && now < deadline_ns; now = ar_now_ns()) {
        /* A large message keeps the queues busy for many a spin. */
        if (retired != channel->retired)
            busy_ns = now;
        retired = channel->retired;
        if (spins && now - busy_ns < channel->options.spin_ns) {
            check_socket_at_times(channel);
            ready = poll_briefly(channel, events, yielding);
        } else {
            ready = sleep_until(channel, events, deadline_ns, yielding);
        }
    }
    return ready ? ready : ar_fail_again();
}

static int check_events(uint32_t events)
{
    return events ? ar_check_flags(events, ALL_EVENTS) : ar_fail(EINVAL, "no event was asked for");
}

int anyrdma_channel_wait(struct anyrdma_channel *channel, uint32_t events, int timeout_ms)
{
    const int status = check_events(events);

    if (status)
        return status;
    check_socket_at_times(channel);
    ar_channel_progress(channel);
    return ar_channel_await(channel, events, timeout_ms, false);
}

int anyrdma_channel_arm(struct anyrdma_channel *channel, uint32_t events)
{
    int ready = check_events(events);

    if (ready)
        return ready;
    check_socket_at_times(channel);
    ar_channel_progress(channel);
    ready = examine(channel, events, false);
    return ready ? ready : arm(channel, events, false);
}

int anyrdma_channel_flush(struct anyrdma_channel *channel, int timeout_ms)
{
    const int ready = ar_channel_await(channel, ANYRDMA_CHANNEL_FLUSHED, timeout_ms,
                                       timeout_ms || channel->closing);

    return ready < 0 ? ready : 0;
}
