#include "link/roce/budget.h"

#include "base/tuning.h"
#include "link/roce/packet.h"
#include "link/roce/silence.h"

enum {
    ONE_PACKET_BYTES = AR_MAX_PAYLOAD_BYTES + AR_PACKET_OVERHEAD_BYTES,
};

static struct ar_share *first_waiter(const struct ar_remote *remote)
{
    return ar_list_first(&remote->waiters, struct ar_share, waiter_node);
}

static uint32_t part_of(const struct ar_remote *remote)
{
    const struct ar_remotes *table = remote->table;
    const uint32_t busy = table->busy_count + ar_list_empty(&remote->busy_node);

    if (remote->is_silent)
        return ONE_PACKET_BYTES;
    return ar_max(ar_min(table->limit_bytes / busy, remote->window_bytes), ONE_PACKET_BYTES);
}

/* What the share gets if it cannot be served from its remote's part. */
static uint32_t large_turn_of(const struct ar_share *share)
{
    const struct ar_remote *remote = share->remote;
    const uint32_t most = ar_min(remote->window_bytes, remote->table->limit_bytes / 4);

    return ar_max(share->needed_bytes, ar_min(share->wanted_bytes, most));
}

/* How much of its part the remote can give the share now. Crumbs would make for small batches. */
static uint32_t offer(const struct ar_remote *remote, const struct ar_share *share)
{
    const uint32_t part = part_of(remote);
    const uint32_t room = part - ar_min(remote->held_bytes, part);

    if (room < ar_max(share->needed_bytes, ar_min(share->wanted_bytes, part / 4)) ||
        (part < AR_BUDGET_LEAST_TURN_BYTES && part < large_turn_of(share)))
        return 0;
    /* It may have been given more to send since it began to wait. */
    return ar_min(room, ar_max(share->wanted_bytes, !ar_list_empty(&share->waiter_node)
                                                        ? AR_BUDGET_MOST_TURN_BYTES
                                                        : AR_BUDGET_LEAST_TURN_BYTES));
}

/*
 * A read cannot be cut to fit a small part, and a long message should not be. Remotes queue for
 * such turns, which have a budget of their own.
 */
static bool large_turn_fits(const struct ar_remotes *table, const struct ar_share *share)
{
    return !table->large_bytes || table->large_bytes + large_turn_of(share) <= table->limit_bytes;
}

/* Puts the remote on the lists where it now belongs. */
static void file_remote(struct ar_remote *remote)
{
    struct ar_remotes *table = remote->table;
    const bool has_waiters = !ar_list_empty(&remote->waiters);
    const bool is_busy = remote->held_bytes || has_waiters;

    if (is_busy && ar_list_empty(&remote->busy_node)) {
        ar_list_append(&table->busy, &remote->busy_node);
        table->busy_count++;
    } else if (!is_busy && !ar_list_empty(&remote->busy_node)) {
        ar_list_remove(&remote->busy_node);
        table->busy_count--;
    }
    if (!has_waiters)
        ar_list_remove(&remote->turn_node);
    else if (ar_list_empty(&remote->turn_node) &&
             (!remote->held_bytes || first_waiter(remote)->turn_is_forced ||
              offer(remote, first_waiter(remote))))
        ar_list_append(&table->turns, &remote->turn_node);
}

static bool has_turns(const struct ar_remotes *table)
{
    return !ar_list_empty(&table->turns) ||
           (!ar_list_empty(&table->large_turns) &&
            large_turn_fits(table, first_waiter(ar_list_first(&table->large_turns, struct ar_remote,
                                                              turn_node))));
}

/* Unlocks the table, after a change to the remote that may give somebody a turn. */
static void pass_on(struct ar_remote *remote)
{
    struct ar_remotes *table = remote->table;

    file_remote(remote);
    if (has_turns(table) && !atomic_exchange(&table->has_turns, true))
        table->wake(table);
    ar_remotes_unlock(table);
}

static void hold(struct ar_share *share, uint32_t flying_bytes, uint32_t reserved_bytes)
{
    struct ar_remote *remote = share->remote;
    const uint32_t large_bytes = ar_min(share->large_bytes, flying_bytes + reserved_bytes);

    remote->held_bytes +=
        flying_bytes + reserved_bytes - share->flying_bytes - share->reserved_bytes;
    remote->table->large_bytes -= share->large_bytes - large_bytes;
    share->flying_bytes = flying_bytes;
    share->reserved_bytes = reserved_bytes;
    share->large_bytes = large_bytes;
    if (!flying_bytes) {
        share->flying_packets = 0;
        ar_list_remove(&share->holder_node);
    }
}

static void reserve(struct ar_share *share, uint32_t bytes, uint64_t now_ns)
{
    hold(share, share->flying_bytes, bytes);
    share->remote->quiet_ns = share->remote->quiet_ns ?: now_ns;
}

/* Books what was spent, and takes back the rest of the credit. */
static void book(struct ar_share *share, uint64_t active_ns)
{
    share->flying_packets += share->spent_packets;
    hold(share, share->flying_bytes + share->spent_bytes,
         share->has_turn ? share->reserved_bytes : 0);
    share->credit_bytes = share->spent_bytes = share->spent_packets = 0;
    if (share->flying_bytes &&
        (active_ns > share->active_ns || ar_list_empty(&share->holder_node))) {
        share->active_ns = active_ns;
        ar_list_remove(&share->holder_node);
        ar_list_append(&share->remote->holders, &share->holder_node);
    }
}

static bool is_alone(const struct ar_share *share)
{
    const struct ar_remote *remote = share->remote;

    return remote->held_bytes == share->flying_bytes &&
           remote->table->busy_count == !ar_list_empty(&remote->busy_node);
}

bool ar_budget_take(struct ar_share *share, uint32_t needed, uint32_t wanted, bool awaits_answer,
                    uint64_t now_ns)
{
    struct ar_remote *remote = share->remote;

    if (share->is_waiting)
        return false;

    struct ar_remotes *table = ar_share_lock(share);
    book(share, now_ns);
    share->needed_bytes = needed;
    share->wanted_bytes = ar_max(needed, ar_min(wanted, AR_BUDGET_MOST_TURN_BYTES));
    share->awaits_answer = awaits_answer;
    if (ar_list_empty(&remote->waiters))
        share->credit_bytes =
            is_alone(share) ? ar_max(needed, AR_BUDGET_MOST_TURN_BYTES) : offer(remote, share);
    share->is_open = true;
    share->is_waiting = !share->credit_bytes;
    if (share->is_waiting) {
        ar_list_append(&remote->waiters, &share->waiter_node);
        table->waiter_count++;
    } else {
        reserve(share, share->credit_bytes, now_ns);
        share->was_forced = false;
    }
    /* From now on there must be reviews. */
    if (share->is_waiting && table->waiter_count == 1)
        table->wake(table);
    pass_on(remote);
    return !share->is_waiting;
}

/* As a QP's window does, it doubles until the first overflow, and only if it is used. */
static void grow(struct ar_remote *remote, uint32_t answered_bytes)
{
    const uint64_t step = remote->window_bytes < remote->threshold_bytes
                              ? answered_bytes
                              : (uint64_t)answered_bytes * ONE_PACKET_BYTES / remote->window_bytes;

    if (!ar_list_empty(&remote->waiters))
        remote->window_bytes = ar_min(remote->window_bytes + step, remote->table->limit_bytes);
}

void ar_budget_report(struct ar_share *share, uint32_t unanswered, uint64_t active_ns,
                      uint64_t round_trip_ns)
{
    struct ar_remote *remote = share->remote;

    ar_share_lock(share);
    book(share, active_ns);

    const uint32_t before = share->flying_bytes;
    if (unanswered < share->flying_packets) {
        hold(share, (uint64_t)before * unanswered / share->flying_packets, share->reserved_bytes);
        share->flying_packets = unanswered;
    }
    if (share->heard_ns) {
        remote->heard_ns = ar_max(remote->heard_ns, share->heard_ns);
        remote->quiet_ns = remote->held_bytes ? remote->heard_ns : 0;
        remote->round_trip_ns = round_trip_ns;
        remote->is_silent = false;
        share->heard_ns = 0;
        grow(remote, before - share->flying_bytes);
    }
    share->awaits_answer = unanswered;
    share->is_open = unanswered || share->is_waiting;
    pass_on(remote);
}

bool ar_budget_begin_turn(struct ar_share *share)
{
    if (!share->is_waiting)
        return false;

    struct ar_remotes *table = ar_share_lock(share);
    if (share->has_turn) {
        share->credit_bytes = share->reserved_bytes;
        share->was_forced = share->turn_is_forced;
        share->is_waiting = share->has_turn = share->turn_is_forced = false;
    }
    ar_remotes_unlock(table);
    return !share->is_waiting;
}

void ar_budget_slow_down(struct ar_share *share, uint64_t now_ns)
{
    struct ar_remote *remote = share->remote;
    struct ar_remotes *table = ar_share_lock(share);

    /* One overflow shows on many QPs. */
    if (now_ns >= remote->shrunk_ns + AR_BUDGET_SHRINK_PERIOD_NS) {
        remote->shrunk_ns = now_ns;
        remote->window_bytes =
            ar_max(ar_min(remote->window_bytes, table->limit_bytes) / 2, ONE_PACKET_BYTES);
        remote->threshold_bytes = remote->window_bytes;
    }
    ar_remotes_unlock(table);
}

bool ar_budget_is_stalled(const struct ar_share *share, uint64_t since_ns)
{
    const struct ar_remote *remote = share->remote;
    struct ar_remotes *table = ar_share_lock(share);
    const bool is_stalled = !ar_list_empty(&remote->waiters) && remote->heard_ns <= since_ns;

    ar_remotes_unlock(table);
    return is_stalled;
}

static void stop_waiting(struct ar_share *share)
{
    if (!ar_list_empty(&share->waiter_node))
        share->remote->table->waiter_count--;
    ar_list_remove(&share->waiter_node);
}

void ar_budget_give_up(struct ar_share *share)
{
    ar_share_lock(share);
    stop_waiting(share);
    hold(share, 0, 0);
    pass_on(share->remote);
}

static uint32_t give_turn(struct ar_remote *remote, uint32_t bytes, uint64_t now_ns)
{
    struct ar_share *share = first_waiter(remote);

    stop_waiting(share);
    share->has_turn = true;
    reserve(share, bytes, now_ns);
    ar_list_remove(&remote->turn_node);
    file_remote(remote);
    return share->qpn;
}

static uint32_t find_turn(struct ar_remotes *table, uint64_t now_ns)
{
    while (!ar_list_empty(&table->turns)) {
        struct ar_remote *remote = ar_list_first(&table->turns, struct ar_remote, turn_node);
        const struct ar_share *share = first_waiter(remote);
        /* A silent remote may keep what it gets, so it gets nothing that others wait for. */
        const bool is_free = share->turn_is_forced || (remote->is_silent && !remote->held_bytes);
        const uint32_t bytes = is_free ? share->needed_bytes : offer(remote, share);

        if (bytes)
            return give_turn(remote, bytes, now_ns);
        ar_list_remove(&remote->turn_node);
        if (!remote->held_bytes)
            ar_list_append(&table->large_turns, &remote->turn_node);
    }
    if (ar_list_empty(&table->large_turns))
        return 0;

    struct ar_remote *remote = ar_list_first(&table->large_turns, struct ar_remote, turn_node);
    struct ar_share *share = first_waiter(remote);
    if (!large_turn_fits(table, share))
        return 0;

    const uint32_t bytes = large_turn_of(share);
    share->large_bytes += bytes;
    table->large_bytes += bytes;
    return give_turn(remote, bytes, now_ns);
}

uint32_t ar_budget_next_turn(struct ar_remotes *table, uint64_t now_ns)
{
    pthread_mutex_lock(&table->lock);
    const uint32_t qpn = find_turn(table, now_ns);
    table->has_turns = has_turns(table);
    ar_remotes_unlock(table);
    return qpn;
}

/* Those that have nothing under way go first, whatever the budget. */
static void force_turns(struct ar_remote *remote)
{
    struct ar_list others = AR_LIST_INIT(others);

    ar_list_for_each(struct ar_share, share, &remote->waiters, waiter_node) {
        share->turn_is_forced = !share->awaits_answer;
        if (share->awaits_answer) {
            ar_list_remove(&share->waiter_node);
            ar_list_append(&others, &share->waiter_node);
        }
    }
    ar_list_splice(&remote->waiters, &others);
    ar_list_remove(&remote->turn_node);
}

static void review_remote(struct ar_remote *remote, uint64_t now_ns)
{
    const uint64_t seen_ns = remote->table->caught_up_ns;
    const uint64_t patience_ns =
        ar_min(ar_max(2 * remote->round_trip_ns, AR_LEAST_TIMEOUT_NS), AR_BUDGET_MOST_PATIENCE_NS);

    ar_list_for_each(struct ar_share, share, &remote->holders, holder_node) {
        if (share->active_ns + patience_ns > seen_ns)
            break;
        hold(share, 0, share->reserved_bytes);
    }
    if (remote->quiet_ns && remote->quiet_ns + patience_ns <= seen_ns)
        remote->is_silent = true;
    /* On this host, a process that does not run is no reason to try. */
    if (remote->is_silent && !ar_list_empty(&remote->waiters) &&
        remote->quiet_ns + 2 * patience_ns <= seen_ns &&
        ar_silence_is_confirmed(remote, seen_ns - patience_ns, now_ns))
        force_turns(remote);
    file_remote(remote);
}

void ar_budget_review(struct ar_remotes *table, uint64_t now_ns)
{
    pthread_mutex_lock(&table->lock);
    ar_list_for_each(struct ar_remote, remote, &table->busy, busy_node)
        review_remote(remote, now_ns);
    table->has_turns = has_turns(table);
    ar_remotes_unlock(table);
}
