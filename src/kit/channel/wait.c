#include "kit/channel/wait.h"

#include <poll.h>

#define POLLS_PER_CLOCK_READ 64
#define STARVED_NS (10 * AR_MS)

/* What a call waits for: some events of one channel, or if that is NULL, any of the group. */
struct goal {
    struct anyrdma_group *group;
    struct anyrdma_channel *channel;
    uint32_t events;
    uint64_t spin_ns;
};

static bool is_flushed(const struct anyrdma_channel *channel)
{
    if (channel->error)
        return channel->ended && channel->all_delivered;
    return ar_channel_all_arrived(channel) && ar_list_empty(&channel->finished);
}

static bool overflows_target(const struct anyrdma_channel *channel)
{
    const struct ar_incoming *message = ar_channel_oldest(channel);

    return channel->target && message && !channel->error &&
           message->offer.length > channel->target->capacity;
}

AR_INLINE uint32_t holding(const struct anyrdma_channel *channel, uint32_t events)
{
    uint32_t ready = 0;

    if (events & AR_CHANNEL_DELIVERABLE &&
        (ar_channel_has_message(channel) || overflows_target(channel)))
        ready |= AR_CHANNEL_DELIVERABLE;
    if (events & ANYRDMA_CHANNEL_READABLE &&
        (ar_channel_has_message(channel) || ar_channel_awaits_demand(channel)))
        ready |= ANYRDMA_CHANNEL_READABLE;
    if (events & ANYRDMA_CHANNEL_WRITABLE && ar_channel_is_writable(channel))
        ready |= ANYRDMA_CHANNEL_WRITABLE;
    if (events & ANYRDMA_CHANNEL_FLUSHED && is_flushed(channel))
        ready |= ANYRDMA_CHANNEL_FLUSHED;
    if (events & AR_CHANNEL_STARTED && channel->started)
        ready |= AR_CHANNEL_STARTED;
    return ready;
}

static bool cannot_fetch(const struct anyrdma_channel *channel)
{
    return channel->short_of_memory && !channel->fetch_bytes && !channel->error;
}

/* Does what `events` need in order to hold. Returns the error that keeps them from it, or 0. */
static int work_towards(struct anyrdma_channel *channel, uint32_t events)
{
    if (channel->ended)
        return ar_recorded_error(channel);
    if (events & AR_CHANNEL_DELIVERABLE && ar_channel_awaits_demand(channel)) {
        ar_channel_oldest(channel)->wanted = !channel->target; /* which must still be there */
        ar_channel_pump(channel);
    }
    if (events & AR_CHANNEL_SET_ASIDE && !channel->error &&
        (ar_channel_inbox_is_ready(channel) || ar_channel_awaits_demand(channel))) {
        const int status = ar_channel_set_aside(channel);

        if (status)
            return status;
    }
    if (events & ANYRDMA_CHANNEL_FLUSHED)
        ar_channel_request_receipt(channel);
    if (cannot_fetch(channel))
        ar_channel_pump(channel);
    if (cannot_fetch(channel))
        return ar_fail(ENOMEM, "cannot fetch the next message: %s", anyrdma_error_message());
    return 0;
}

static uint32_t events_to_report(struct anyrdma_channel *channel)
{
    const uint32_t watched = channel->watched;
    uint32_t events = holding(channel, watched);

    /* A receive would not wait, but say what is wrong. */
    if (cannot_fetch(channel))
        events |= watched & ANYRDMA_CHANNEL_READABLE;
    if (watched & ~events & ANYRDMA_CHANNEL_FLUSHED)
        ar_channel_request_receipt(channel);
    if (channel->ended && !(events & ANYRDMA_CHANNEL_READABLE))
        events |= ANYRDMA_CHANNEL_ENDED;
    return events;
}

uint32_t ar_group_find_ready(struct anyrdma_group *group)
{
    ar_list_for_each(struct anyrdma_channel, channel, &group->ready, ready_node) {
        const uint32_t events = events_to_report(channel);

        if (events)
            return events;
        ar_list_remove(&channel->ready_node);
    }
    return 0;
}

static int check_group(struct anyrdma_group *group)
{
    if (ar_group_find_ready(group) || group->first_request)
        return 1;
    return group->error && ar_list_empty(&group->busy) ? ar_recorded_error(group) : 0;
}

/* Positive if the goal is reached, or an error, or 0. */
AR_INLINE int check(const struct goal *goal)
{
    struct anyrdma_channel *channel = goal->channel;

    if (!channel)
        return check_group(goal->group);

    const uint32_t ready = holding(channel, goal->events);

    if (ready)
        return (int)ready;
    if (!channel->ended && !channel->unrequested &&
        !(goal->events & (ANYRDMA_CHANNEL_FLUSHED | AR_CHANNEL_SET_ASIDE)))
        return 0;

    const int status = work_towards(channel, goal->events);

    return status ? status : (int)holding(channel, goal->events);
}

/* Takes the completions that are in the CQ, until check() has something to say. */
static int drain(const struct goal *goal)
{
    struct anyrdma_group *group = goal->group;

    for (int batches = ar_group_batches(group);; batches--) {
        const bool more = ar_group_progress(group) && batches > 0;
        const int ready = check(goal);

        if (ready || (!more && ar_list_empty(&group->busy)))
            return ready;
    }
}

static int arm(const struct goal *goal)
{
    ar_group_request_wakeup(goal->group);

    const int ready = drain(goal);

    /* No completion will say that memory can be had again. */
    if (!ready && !ar_list_empty(&goal->group->starved))
        ar_scm_wake_by(goal->group->scm, ar_now_ns() + STARVED_NS);
    return ready;
}

static int sleep_until(const struct goal *goal, uint64_t deadline_ns, bool *busy)
{
    struct pollfd descriptor = {.fd = anyrdma_scm_fd(goal->group->scm), .events = POLLIN};
    const int ready = arm(goal);

    if (ready)
        return ready;
    if (poll(&descriptor, 1, ar_remaining_ms(deadline_ns)) < 0 && errno != EINTR)
        return ar_fail_system(errno, "cannot wait for completions");
    /* A completion is the likelier cause, and the quicker to see. */
    *busy = ar_group_progress(goal->group);
    if (!*busy)
        ar_group_tick(goal->group);
    return check(goal);
}

/* Sets `busy` if there were completions. */
AR_INLINE int poll_briefly(const struct goal *goal, bool *busy)
{
    int ready = 0;

    for (int i = 0; i < POLLS_PER_CLOCK_READ && !ready; i++) {
        *busy |= ar_group_progress(goal->group);
        ready = check(goal);
    }
    return ready;
}

static int keep_waiting(const struct goal *goal, int timeout_ms)
{
    const uint64_t deadline_ns = ar_deadline_ns(timeout_ms);
    uint64_t busy_ns = ar_now_ns();
    bool busy = false;
    int ready = 0;

    for (uint64_t now = busy_ns; !ready && now < deadline_ns; now = ar_now_ns()) {
        /* Completions restart the spin time, since a large message can take longer than that. */
        if (busy)
            busy_ns = now;
        busy = false;
        if (goal->spin_ns >= AR_US && now - busy_ns < goal->spin_ns) {
            ar_group_tick_if_due(goal->group);
            ready = poll_briefly(goal, &busy);
        } else {
            ready = sleep_until(goal, deadline_ns, &busy);
        }
    }
    return ready;
}

AR_INLINE int await(const struct goal *goal, int timeout_ms)
{
    int ready = check(goal);

    if (!ready && !timeout_ms) {
        ar_group_tick_if_due(goal->group);
        ready = drain(goal);
    }
    /* A quick answer costs no reading of the clock. */
    if (!ready && timeout_ms && goal->spin_ns >= AR_US)
        ready = poll_briefly(goal, &(bool){false});
    if (!ready && timeout_ms)
        ready = keep_waiting(goal, timeout_ms);
    return ready ? ready : ar_fail_again();
}

int ar_channel_await(struct anyrdma_channel *channel, uint32_t events, int timeout_ms)
{
    struct anyrdma_group *group = channel->group;

    /* Until the handshake is over, a lone channel has only its socket to look at. */
    if (ar_unlikely(!channel->started && group->lone))
        ar_group_tick(group);
    return await(
        &(struct goal){group, channel, events, channel->started ? channel->options.spin_ns : 0},
        timeout_ms);
}

int ar_group_await(struct anyrdma_group *group, int timeout_ms)
{
    /* Also when channels are ready, or those that are would keep the others from becoming so. */
    ar_group_tick_if_due(group);
    if (!ar_group_progress(group) && !timeout_ms)
        return check_group(group) ?: ar_fail_again();
    return await(&(struct goal){.group = group, .spin_ns = group->options.spin_ns}, timeout_ms);
}

int anyrdma_group_arm(struct anyrdma_group *group)
{
    return check_group(group) ?: arm(&(struct goal){.group = group});
}

static int begin_wait(struct anyrdma_channel *channel, uint32_t events)
{
    if (!events)
        return ar_fail(EINVAL, "no event was asked for");
    if (ar_check_flags(events, AR_CHANNEL_EVENTS))
        return -EOPNOTSUPP;
    ar_group_tick_if_due(channel->group);
    ar_group_progress(channel->group);
    return 0;
}

int anyrdma_channel_wait(struct anyrdma_channel *channel, uint32_t events, int timeout_ms)
{
    return begin_wait(channel, events) ?: ar_channel_await(channel, events, timeout_ms);
}

int anyrdma_channel_arm(struct anyrdma_channel *channel, uint32_t events)
{
    const struct goal goal = {channel->group, channel, events, 0};

    return begin_wait(channel, events) ?: check(&goal) ?: arm(&goal);
}

int anyrdma_channel_flush(struct anyrdma_channel *channel, int timeout_ms)
{
    const uint32_t aside = timeout_ms || channel->closing ? AR_CHANNEL_SET_ASIDE : 0;
    const int ready = ar_channel_await(channel, ANYRDMA_CHANNEL_FLUSHED | aside, timeout_ms);

    return ready < 0 ? ready : 0;
}
