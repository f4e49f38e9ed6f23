#include "kit/channel/wait.h"

#include <poll.h>

#include "kit/channel/receive.h"

#define BATCH 32
#define POLLS_PER_CLOCK_READ 64
#define SOCKET_CHECK_NS AR_MS
#define ALL_EVENTS (ANYRDMA_CHANNEL_READABLE | ANYRDMA_CHANNEL_WRITABLE | ANYRDMA_CHANNEL_FLUSHED)

AR_COLD static void on_failure(struct anyrdma_channel *channel, enum ibv_wc_status status)
{
    /* A flush error means that the connection manager has moved the QP to ERR. */
    const bool lost = status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_WR_FLUSH_ERR;

    ar_channel_break(channel, ar_fail(lost ? ECONNRESET : EIO, "%s: %s",
                                      lost ? "the peer is out of reach" : "a request failed",
                                      ibv_wc_status_str(status)));
}

/* Releases what the requests up to `number` held. */
static void retire(struct anyrdma_channel *channel, uint64_t number)
{
    while (channel->retired < number) {
        const struct ar_send_slot *slot =
            &channel->slots[++channel->retired & (channel->slot_count - 1)];

        if (slot->buffer) {
            anyrdma_pool_put(channel->pool, slot->buffer);
            channel->spare_buffers++;
        }
        channel->reads -= slot->is_read;
        if (slot->ends_fetch)
            ar_channel_on_fetched(channel);
    }
}

AR_INLINE bool take_completions(struct anyrdma_channel *channel)
{
    struct ibv_wc wcs[BATCH];
    const int count = ibv_poll_cq(channel->domain.cq, BATCH, wcs);

    if (ar_unlikely(count < 0))
        ar_channel_break(channel, ar_fail(EIO, "cannot poll the CQ"));
    for (int i = 0; i < count; i++) {
        const struct ibv_wc *wc = &wcs[i];

        if (ar_unlikely(wc->status != IBV_WC_SUCCESS))
            on_failure(channel, wc->status);
        else if (wc->wr_id & AR_SEND_TAG)
            retire(channel, wc->wr_id >> 1);
        else
            ar_channel_on_receive(channel, wc);
    }
    return count > 0;
}

static bool all_sends_complete(const struct anyrdma_channel *channel)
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
    channel->all_delivered |= all_sends_complete(channel);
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
    return all_sends_complete(channel);
}

/* Returns the error that keeps `events` from ever holding, or 0. */
static int find_error(struct anyrdma_channel *channel, uint32_t events)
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
AR_INLINE int ready_events(struct anyrdma_channel *channel, uint32_t events, bool sets_aside)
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
    if (sets_aside && !channel->error && ar_channel_inbox_is_ready(channel))
        ready = ar_channel_set_aside(channel);
    if (!ready && (channel->ended || channel->short_of_memory || events & ANYRDMA_CHANNEL_FLUSHED))
        ready = find_error(channel, events);
    return ready;
}

/* Takes completions until the CQ is empty. Returns what ready_events() does. */
static int drain_cq(struct anyrdma_channel *channel, uint32_t events, bool sets_aside)
{
    for (;;) {
        const bool busy = ar_channel_progress(channel);
        const int ready = ready_events(channel, events, sets_aside);

        if (ready || (!busy && !channel->error))
            return ready;
    }
}

static int arm(struct anyrdma_channel *channel, uint32_t events, bool sets_aside)
{
    if (!channel->error) {
        if (ar_domain_arm(&channel->domain))
            ar_channel_break(channel, -EIO);
        ar_channel_check_socket(channel);
        ar_channel_pump(channel);
    }
    return drain_cq(channel, events, sets_aside);
}

/* With no request outstanding, only the socket shows that the peer has died. */
static void check_socket_if_due(struct anyrdma_channel *channel)
{
    const uint64_t now = ar_clock_ns(CLOCK_MONOTONIC_COARSE);

    if (now < channel->next_check_ns || channel->error)
        return;
    channel->next_check_ns = now + SOCKET_CHECK_NS;
    ar_channel_check_socket(channel);
}

AR_INLINE int poll_briefly(struct anyrdma_channel *channel, uint32_t events, bool sets_aside)
{
    int ready = 0;

    for (int i = 0; i < POLLS_PER_CLOCK_READ && !ready; i++) {
        progress(channel);
        ready = ready_events(channel, events, sets_aside);
    }
    return ready;
}

static int sleep_until(struct anyrdma_channel *channel, uint32_t events, uint64_t deadline_ns,
                       bool sets_aside)
{
    struct pollfd descriptor = {.fd = anyrdma_scm_fd(channel->scm), .events = POLLIN};
    const int ready = arm(channel, events, sets_aside);

    if (ready)
        return ready;
    if (poll(&descriptor, 1, ar_remaining_ms(deadline_ns)) < 0 && errno != EINTR)
        return ar_fail_system(errno, "cannot wait for the channel");
    ar_channel_progress(channel);
    return ready_events(channel, events, sets_aside);
}

int ar_channel_await(struct anyrdma_channel *channel, uint32_t events, int timeout_ms,
                     bool sets_aside)
{
    const bool spins = channel->options.spin_ns >= AR_US && channel->started;
    int ready = ready_events(channel, events, sets_aside);

    if (!ready && !timeout_ms) {
        check_socket_if_due(channel);
        ready = drain_cq(channel, events, sets_aside);
        return ready ? ready : ar_fail_again();
    }
    /* A quick answer costs no reading of the clock. */
    if (!ready && spins)
        ready = poll_briefly(channel, events, sets_aside);
    if (ready)
        return ready;

    const uint64_t deadline_ns = ar_deadline_ns(timeout_ms);
    uint64_t busy_ns = ar_now_ns();
    uint64_t retired = channel->retired;

    for (uint64_t now = busy_ns; !ready && now < deadline_ns; now = ar_now_ns()) {
        /* Completions restart the spin time, since a large message can take longer than that. */
        if (retired != channel->retired)
            busy_ns = now;
        retired = channel->retired;
        if (spins && now - busy_ns < channel->options.spin_ns) {
            check_socket_if_due(channel);
            ready = poll_briefly(channel, events, sets_aside);
        } else {
            ready = sleep_until(channel, events, deadline_ns, sets_aside);
        }
    }
    return ready ? ready : ar_fail_again();
}

static int begin_wait(struct anyrdma_channel *channel, uint32_t events)
{
    if (!events)
        return ar_fail(EINVAL, "no event was asked for");
    if (ar_check_flags(events, ALL_EVENTS))
        return -EOPNOTSUPP;
    check_socket_if_due(channel);
    ar_channel_progress(channel);
    return 0;
}

int anyrdma_channel_wait(struct anyrdma_channel *channel, uint32_t events, int timeout_ms)
{
    const int status = begin_wait(channel, events);

    return status ? status : ar_channel_await(channel, events, timeout_ms, false);
}

int anyrdma_channel_arm(struct anyrdma_channel *channel, uint32_t events)
{
    int ready = begin_wait(channel, events);

    if (!ready)
        ready = ready_events(channel, events, false);
    return ready ? ready : arm(channel, events, false);
}

int anyrdma_channel_flush(struct anyrdma_channel *channel, int timeout_ms)
{
    const int ready = ar_channel_await(channel, ANYRDMA_CHANNEL_FLUSHED, timeout_ms,
                                       timeout_ms || channel->closing);

    return ready < 0 ? ready : 0;
}
