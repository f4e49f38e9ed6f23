#include "link/local/turn.h"

#include <stdlib.h>

#include "base/tuning.h"
#include "link/local/state.h"

struct errand {
    struct ar_list node;
    ar_errand *run;
    bool is_first;
    struct ar_message message;
};

static struct ar_turns *turns_of(const struct ar_peer *peer)
{
    return &ar_local_link_of(peer->device)->turns;
}

static void give_turns(struct ar_task *task);

/* Under the lock, as are the next three. */
static void schedule(struct ar_turns *turns)
{
    if (!turns->task.run)
        turns->task.run = give_turns;
    /* Also if nobody is in line: an unreliable QP spools its messages, and does not line up. */
    if (turns->holder)
        ar_task_schedule(&turns->task,
                         ar_max(turns->began_ns + AR_FIRST_TURN_NS + turns->patience_ns,
                                ar_now_ns() + AR_TICK_NS));
    else if (!ar_list_empty(&turns->waiting))
        ar_task_schedule(&turns->task, 0);
}

static void line_up(struct ar_peer *peer, bool is_next)
{
    struct ar_turns *turns = turns_of(peer);

    if (!ar_list_empty(&peer->errands) && !peer->hung_up &&
        (is_next || ar_list_empty(&peer->turn_node))) {
        ar_list_remove(&peer->turn_node);
        ar_list_append(is_next ? turns->waiting.next : &turns->waiting, &peer->turn_node);
    }
    schedule(turns);
}

static void begin_turn(struct ar_turns *turns, struct ar_peer *peer)
{
    turns->holder = peer;
    turns->began_ns = ar_now_ns();
    turns->loans = 0;
}

static bool may_lend(const struct ar_peer *peer)
{
    const struct ar_turns *turns = turns_of(peer);

    if (turns->holder == peer)
        return turns->loans < AR_LOANS_PER_TURN;
    return !turns->holder && ar_list_empty(&turns->waiting) && !peer->hung_up;
}

static bool has_room(const struct ar_peer *peer)
{
    return peer->doorbell->fds_in_flight < AR_FDS_IN_FLIGHT;
}

bool ar_turn_is_free(const struct ar_device *device)
{
    struct ar_turns *turns = &ar_local_link_of(device)->turns;

    pthread_mutex_lock(&turns->lock);
    const bool is_free = !turns->holder && ar_list_empty(&turns->waiting);
    pthread_mutex_unlock(&turns->lock);
    return is_free;
}

bool ar_turn_is_open(const struct ar_peer *peer)
{
    if (peer->is_self || !peer->ready || !peer->is_introduced)
        return peer->is_self;
    pthread_mutex_lock(&turns_of(peer)->lock);
    const bool is_open = may_lend(peer) && has_room(peer);
    pthread_mutex_unlock(&turns_of(peer)->lock);
    return is_open;
}

static uint32_t count_fds(const int *fds)
{
    return fds ? (fds[0] >= 0) + (fds[1] >= 0) : 0;
}

/* The count may have been cleared since they were added. */
static void take_off(struct ar_doorbell *doorbell, uint32_t count)
{
    uint32_t seen = doorbell->fds_in_flight;

    while (
        !atomic_compare_exchange_weak(&doorbell->fds_in_flight, &seen, seen - ar_min(seen, count)))
        continue;
}

/* Under the lock. */
static void settle_loans(struct ar_peer *peer, uint32_t count)
{
    struct ar_turns *turns = turns_of(peer);

    peer->open_loans -= ar_min(peer->open_loans, count);
    if (!peer->open_loans && turns->holder == peer && !turns->is_running)
        turns->holder = NULL;
}

int ar_peer_lend(struct ar_peer *peer, struct ar_message *message, const int fds[AR_MAX_ATTACHED])
{
    struct ar_turns *turns = turns_of(peer);

    if (peer->is_self)
        return ar_peer_send_at_once(peer, message, sizeof(*message), fds);
    pthread_mutex_lock(&turns->lock);
    const bool may = may_lend(peer) && (!fds || has_room(peer));
    if (may && !turns->holder) {
        begin_turn(turns, peer);
        schedule(turns);
    }
    turns->loans += may;
    peer->open_loans += may;
    pthread_mutex_unlock(&turns->lock);
    if (!may)
        return EAGAIN;
    if (fds)
        peer->doorbell->fds_in_flight += count_fds(fds);
    message->is_loan = fds != NULL;

    const int error = ar_peer_send_at_once(peer, message, sizeof(*message), fds);
    if (!error)
        return 0;
    if (fds)
        take_off(peer->doorbell, count_fds(fds));
    pthread_mutex_lock(&turns->lock);
    settle_loans(peer, 1);
    /* Its errands may have been left to wait for the answer. */
    if (!turns->is_running || turns->holder != peer)
        line_up(peer, false);
    pthread_mutex_unlock(&turns->lock);
    return error;
}

void ar_turn_take_answer(struct ar_peer *peer, uint32_t count, bool goes_on)
{
    struct ar_turns *turns = turns_of(peer);

    pthread_mutex_lock(&turns->lock);
    const bool had_turn = turns->holder == peer;
    /* On a crowded machine every turn is long. Ending them early would multiply them. */
    if (had_turn)
        turns->patience_ns = ar_min(
            (7 * turns->patience_ns + AR_TURN_PATIENCE_FACTOR * (ar_now_ns() - turns->began_ns)) /
                8,
            AR_LONGEST_TURN_NS);
    settle_loans(peer, count);
    line_up(peer, goes_on && had_turn);
    pthread_mutex_unlock(&turns->lock);
}

/* A sender may have died or stopped between counting its descriptors and sending them. */
static void recount(struct ar_task *task)
{
    struct ar_device *device = ar_container_of(task, struct ar_local_link, turns.recount)->device;

    if (!ar_bus_has_arrivals(device->bus))
        device->doorbell->fds_in_flight = 0;
}

/* One for all that came together. */
static void send_receipt(struct ar_task *task)
{
    struct ar_peer *peer = ar_container_of(task, struct ar_peer, receipt);

    ar_peer_send(peer, &(struct ar_message){.type = AR_MESSAGE_TAKEN, .taken = peer->taken_loans});
    peer->taken_loans = 0;
    ar_peer_release(peer);
}

void ar_turn_count_arrival(struct ar_peer *peer, const struct ar_message *message,
                           const int fds[AR_MAX_ATTACHED])
{
    struct ar_doorbell *doorbell = peer->device->doorbell;

    if (message->is_loan) {
        take_off(doorbell, count_fds(fds));
        peer->references += !peer->taken_loans++;
        peer->receipt.run = send_receipt;
        ar_task_schedule(&peer->receipt, 0);
    }
    if (doorbell->fds_in_flight < AR_FDS_IN_FLIGHT)
        return;
    turns_of(peer)->recount.run = recount;
    ar_task_schedule(&turns_of(peer)->recount, 0);
}

static void retry(struct ar_task *task)
{
    struct ar_peer *peer = ar_container_of(task, struct ar_peer, retry);

    peer->is_retrying = false;
    ar_errands_resume(peer);
    ar_peer_release(peer);
}

/* Nothing will tell us when the peer has room again, or when a shortage is over. */
static void retry_later(struct ar_peer *peer)
{
    const uint64_t now_ns = ar_now_ns();

    peer->blocked_since_ns = peer->blocked_since_ns ?: now_ns;
    /* It then checks whether it really has no room. */
    if (peer->ready && !has_room(peer))
        ar_peer_wake(peer, peer->doorbell->sleep_epoch);
    peer->references += !peer->is_retrying;
    peer->is_retrying = true;
    peer->retry.run = retry;
    ar_task_schedule(&peer->retry,
                     now_ns + ar_min(AR_MS + now_ns - peer->blocked_since_ns, AR_LONGEST_TURN_NS));
}

/*
 * Under the lock, which it lets go of meanwhile. Only this removes errands. Returns the one that
 * has to wait, if any.
 */
static const struct errand *run_errands(struct ar_peer *peer)
{
    struct ar_turns *turns = turns_of(peer);

    while (!ar_list_empty(&peer->errands)) {
        struct errand *errand = ar_list_first(&peer->errands, struct errand, node);

        pthread_mutex_unlock(&turns->lock);
        const bool is_done = errand->run(peer, &errand->message) || peer->hung_up;
        pthread_mutex_lock(&turns->lock);
        if (!is_done)
            return errand;
        peer->blocked_since_ns = 0;
        ar_list_remove(&errand->node);
        free(errand);
    }
    return NULL;
}

/* A peer that is stopped or slow must not keep us from the others. */
static void pass_over_silent(struct ar_turns *turns)
{
    const struct ar_peer *peer = turns->holder;
    const uint64_t waited_ns = ar_now_ns() - turns->began_ns;

    if (waited_ns < AR_FIRST_TURN_NS + turns->patience_ns)
        return;
    if (!ar_peer_is_stalled(peer, AR_STOP_CHECK_NS))
        turns->patience_ns = ar_min(2 * turns->patience_ns + AR_FIRST_TURN_NS, AR_LONGEST_TURN_NS);
    /* It may be this process that was slow. */
    if (waited_ns < AR_STALL_NS && ar_bus_has_arrivals(peer->device->bus))
        return;
    turns->holder = NULL;
}

static void give_turns(struct ar_task *task)
{
    struct ar_turns *turns = ar_container_of(task, struct ar_turns, task);

    pthread_mutex_lock(&turns->lock);
    if (turns->holder)
        pass_over_silent(turns);
    while (!turns->holder && !ar_list_empty(&turns->waiting)) {
        struct ar_peer *peer = ar_list_first(&turns->waiting, struct ar_peer, turn_node);

        ar_list_remove(&peer->turn_node);
        begin_turn(turns, peer);
        turns->is_running = true;

        const struct errand *left = run_errands(peer);
        turns->is_running = false;
        if (!peer->open_loans || !turns->loans)
            turns->holder = NULL;
        /* The answer to a loan may itself wait for a first errand. */
        if (left && (left->is_first || (!peer->open_loans && peer->ready)))
            retry_later(peer);
    }
    schedule(turns);
    pthread_mutex_unlock(&turns->lock);
}

static bool add(struct ar_peer *peer, struct errand initial)
{
    struct errand *errand = malloc(sizeof(*errand));

    if (!errand)
        return false;
    *errand = initial;
    pthread_mutex_lock(&turns_of(peer)->lock);
    /* Those from before its hang-up are finished then. */
    const bool is_open = !peer->hung_up;
    const bool is_behind = !initial.is_first && !ar_list_empty(&peer->errands);
    if (is_open)
        ar_list_append(initial.is_first ? peer->errands.next : &peer->errands, &errand->node);
    if (is_open && !is_behind)
        line_up(peer, false);
    pthread_mutex_unlock(&turns_of(peer)->lock);
    if (!is_open)
        free(errand);
    return is_open;
}

bool ar_errand_add(struct ar_peer *peer, ar_errand *run, const struct ar_message *message)
{
    return add(peer, (struct errand){.run = run, .message = *message});
}

bool ar_errand_add_first(struct ar_peer *peer, ar_errand *run)
{
    return add(peer, (struct errand){.run = run, .is_first = true});
}

void ar_errands_resume(struct ar_peer *peer)
{
    pthread_mutex_lock(&turns_of(peer)->lock);
    line_up(peer, false);
    pthread_mutex_unlock(&turns_of(peer)->lock);
}

void ar_errands_finish(struct ar_peer *peer)
{
    struct ar_turns *turns = turns_of(peer);

    pthread_mutex_lock(&turns->lock);
    ar_list_remove(&peer->turn_node);
    if (turns->holder == peer)
        turns->holder = NULL;
    run_errands(peer);
    schedule(turns);
    pthread_mutex_unlock(&turns->lock);
}
