#include "link/roce/receiver.h"

#include <sched.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "base/tuning.h"
#include "core/device/fabric_port.h"
#include "core/device/port.h"
#include "link/roce/budget.h"
#include "link/roce/groups.h"
#include "link/roce/management.h"
#include "link/roce/roce_qp.h"
#include "link/roce/silence.h"

#define STREAM_PACKETS 4 /* in one receive, which count as a stream */

static bool try_lock(struct ar_roce_link *link)
{
    return !ar_load_relaxed(&link->busy) &&
           !atomic_exchange_explicit(&link->busy, true, memory_order_acquire);
}

static void unlock(struct ar_roce_link *link)
{
    ar_store_release(&link->busy, false);
}

static void visit_qp(struct ar_roce_link *link, uint32_t qpn, const struct ar_inbound *packets,
                     size_t count, bool may_hold)
{
    struct ar_qp *qp = ar_qp_enter_number(link->device, qpn);
    struct ar_roce_qp *roce_qp = qp ? ar_roce_qp_of(qp) : NULL;
    struct ar_engine *engine = qp ? ar_qp_engine(qp) : NULL;

    if (!roce_qp || (count && qp->type == IBV_QPT_UD &&
                     ar_port_find_gid(link->device, &packets->address->dgid) < 0))
        ar_counter_add(link->device, AR_COUNT_MISDIRECTED_PACKETS, count);
    else if (ar_roce_qp_receive(roce_qp, packets, count,
                                may_hold && link->held_count < AR_MAX_HELD_ACKS))
        link->held_acks[link->held_count++] = qpn;
    if (engine)
        ar_engine_leave(engine);
}

/* Most have left with a reply by now. With `may_hold`, those that still have time stay listed. */
static void send_held_acks(struct ar_roce_link *link, bool may_hold)
{
    const uint32_t count = link->held_count;

    link->held_count = 0;
    for (uint32_t i = 0; i < count; i++)
        visit_qp(link, link->held_acks[i], NULL, 0, may_hold);
}

/* Returns how many of the packets it took. */
static size_t deliver(struct ar_roce_link *link, const struct ar_inbound *packets, size_t count,
                      bool may_hold)
{
    const uint32_t qpn = ar_bth_dest_qpn(packets->data);
    size_t run = 1;

    /* A MAD may be for another device. */
    if (ar_unlikely(ar_port_is_down(link->device)) && qpn != AR_MANAGEMENT_QPN)
        return run;
    if (qpn == AR_MANAGEMENT_QPN) {
        ar_management_receive(link->device, packets);
    } else if (qpn == AR_MULTICAST_QPN) {
        if (!ar_fabric_port_obstacle(link->device, &packets->address->sgid, true))
            ar_groups_deliver(link, packets);
    } else {
        while (run < count && ar_bth_dest_qpn(packets[run].data) == qpn &&
               ar_gid_equal(&packets[run].address->dgid, &packets->address->dgid))
            run++;
        visit_qp(link, qpn, packets, run, may_hold);
    }
    return run;
}

static void prompt_qp(struct ar_roce_link *link, uint32_t qpn,
                      void (*act)(struct ar_transport *transport, uint64_t now_ns))
{
    struct ar_qp *qp = ar_qp_enter_number(link->device, qpn);
    struct ar_roce_qp *roce_qp = qp ? ar_roce_qp_of(qp) : NULL;
    struct ar_engine *engine = qp ? ar_qp_engine(qp) : NULL;

    if (roce_qp) {
        act(&roce_qp->transport, ar_now_ns());
        ar_roce_qp_receive(roce_qp, NULL, 0, false);
    }
    if (engine)
        ar_engine_leave(engine);
}

/* Whose packets were lost is unknown, so every far remote is told. Those here will ask. */
static void look_for_drops(struct ar_roce_link *link, uint64_t now_ns)
{
    const uint32_t drops =
        link->carrier->count_drops ? link->carrier->count_drops(link->carrier) : 0;
    uint32_t qpns[AR_OVERFLOW_NOTICES];

    link->counted_drops_ns = now_ns;
    if (drops == link->drops)
        return;
    link->drops = drops;
    ar_silence_note_drops(&link->remotes, now_ns);
    if (now_ns < link->notified_ns + AR_OVERFLOW_PERIOD_NS)
        return;
    link->notified_ns = now_ns;
    for (size_t left = ar_remotes_pick_far(&link->remotes, qpns, ar_countof(qpns)); left--;)
        prompt_qp(link, qpns[left], ar_transport_notify_of_congestion);
}

static void finish_catch_up(struct ar_roce_link *link)
{
    const uint64_t now_ns = ar_now_ns();

    send_held_acks(link, false);
    look_for_drops(link, now_ns);
    ar_silence_note_catch_up(&link->remotes, link->catch_up_ns);
    link->catch_up_ns = 0;
    if (link->remotes.waiter_count && now_ns >= link->reviewed_ns + AR_BUDGET_REVIEW_NS / 2) {
        link->reviewed_ns = now_ns;
        ar_budget_review(&link->remotes, now_ns);
    }
}

static void give_turns(struct ar_roce_link *link)
{
    for (uint32_t turns = 0; turns < AR_TURNS_PER_RECEIVE; turns++) {
        const uint32_t qpn = ar_budget_next_turn(&link->remotes, ar_now_ns());

        if (!qpn)
            return;
        prompt_qp(link, qpn, ar_transport_take_turn);
    }
}

/* With the lock. Returns how many packets there were. */
static size_t receive(struct ar_roce_link *link, bool may_hold)
{
    const struct ar_inbound *packets;

    send_held_acks(link, may_hold);
    if (ar_unlikely(ar_load_relaxed(&link->remotes.wants_catch_up)) && !link->catch_up_ns) {
        /* In this order: attend() always sees one of the two, and no wish is older than the time.
         */
        link->catch_up_ns = 1;
        link->remotes.wants_catch_up = false;
        link->catch_up_ns = ar_now_ns();
        link->catch_up_packets = 0;
    }

    const size_t count = link->carrier->receive(link->carrier, &packets);
    for (size_t at = 0; at < count;)
        at += deliver(link, packets + at, count - at, may_hold);
    if (ar_unlikely(link->catch_up_ns) &&
        (!count || (link->catch_up_packets += count) >= AR_CATCH_UP_PACKETS))
        finish_catch_up(link);
    if (count >= AR_BACKLOG_PACKETS && ar_now_ns() >= link->counted_drops_ns + AR_TICK_NS)
        look_for_drops(link, ar_now_ns());
    if (ar_unlikely(ar_load_relaxed(&link->remotes.has_turns)))
        give_turns(link);
    return count;
}

static bool poll_port(struct ar_device *device)
{
    struct ar_roce_link *link = ar_roce_link_of(device);

    if (!try_lock(link))
        return false;

    ar_store_relaxed(&link->polled, true);
    /* Hold ACKs only while `polling`: otherwise nobody is sure to come back and send them. */
    const size_t count = receive(link, ar_load_relaxed(&link->polling));
    unlock(link);
    return count;
}

static bool has_chores(const struct ar_roce_link *link)
{
    return link->remotes.wants_catch_up || link->catch_up_ns || link->remotes.has_turns;
}

/* False if another thread is receiving. */
static bool take_turn(struct ar_roce_link *link)
{
    if (!try_lock(link))
        return false;

    struct ar_carrier *carrier = link->carrier;
    const bool may_linger = !carrier->needs_this_cpu || !carrier->needs_this_cpu(carrier);
    const uint64_t start_ns = ar_now_ns();
    uint64_t linger_ns = 0;
    for (uint64_t now_ns = start_ns; now_ns < start_ns + AR_WIRE_TURN_NS;) {
        const size_t count = receive(link, false);

        now_ns = ar_now_ns();
        if (count >= STREAM_PACKETS)
            linger_ns = now_ns + (may_linger ? AR_WIRE_LINGER_NS : 0);
        if (!has_chores(link) && (now_ns > linger_ns || ar_load_relaxed(&link->polling)))
            break;
    }
    unlock(link);
    return true;
}

static void drain(struct ar_device *device)
{
    if (!take_turn(ar_roce_link_of(device)))
        sched_yield();
}

static void carrier_is_ready(struct ar_watch *watch, uint32_t events)
{
    (void)events;
    drain(ar_container_of(watch, struct ar_roce_link, watch)->device);
}

/* Does what the remotes need, unless packets or polls cause that anyway. */
static void attend(struct ar_task *task)
{
    struct ar_roce_link *link = ar_container_of(task, struct ar_roce_link, attend);

    /* A review follows each catch-up. */
    if (link->remotes.waiter_count)
        link->remotes.wants_catch_up = true;
    if (!has_chores(link))
        return;

    const bool served = !link->polling && take_turn(link);
    if (served && has_chores(link))
        ar_task_schedule(task, 0);
    else if (has_chores(link) || link->remotes.waiter_count)
        ar_task_schedule(task, ar_now_ns() + AR_BUDGET_REVIEW_NS);
}

/* A thread that is receiving will probably do it, so that waking another would be a waste. */
static void wake(struct ar_remotes *remotes)
{
    struct ar_roce_link *link = ar_container_of(remotes, struct ar_roce_link, remotes);
    const bool is_attended = ar_load_relaxed(&link->busy) || ar_load_relaxed(&link->polling);

    ar_task_schedule(&link->attend, is_attended ? ar_now_ns() + AR_BUDGET_REVIEW_NS : 0);
}

/* Takes the socket out of epoll while the program polls, to spare each packet a wake-up. */
static void follow_polling(struct ar_task *task)
{
    struct ar_roce_link *link = ar_container_of(task, struct ar_roce_link, follow_polling);
    struct ar_carrier *carrier = link->carrier;
    const bool wanted = !link->polling;

    if (wanted != link->watched) {
        if (!wanted)
            ar_progress_unwatch(&link->watch);
        link->watched = wanted && ar_progress_watch(&link->watch, EPOLLIN) == 0;
        if (carrier->set_watched)
            carrier->set_watched(carrier, wanted);
    }
    /* A program whose CQ is never empty counts as polling, yet never reaches poll_port(). */
    const bool polled = atomic_exchange_explicit(&link->polled, false, memory_order_relaxed);
    const bool served = (!wanted && polled) || take_turn(link);
    if (!served || !link->watched)
        ar_task_schedule(task, (ar_now_ns() / AR_MS + 1) * AR_MS);
}

static void set_polling(struct ar_device *device, bool polling)
{
    struct ar_roce_link *link = ar_roce_link_of(device);

    link->polling = polling;
    ar_task_schedule(&link->follow_polling, 0);
}

void ar_receiver_start(struct ar_roce_link *link)
{
    static const struct ar_port_poller poller = {poll_port, drain, set_polling};

    link->watch = (struct ar_watch){link->carrier->fd, carrier_is_ready};
    link->follow_polling.run = follow_polling;
    link->attend.run = attend;
    link->remotes.wake = wake;
    link->device->port.poller = &poller;
    ar_task_schedule(&link->follow_polling, 0);
}

/* A peer must not be left to time out on a message that this process has consumed. */
__attribute__((destructor)) static void acknowledge_at_exit(void)
{
    ar_for_each_device(device) {
        struct ar_roce_link *link = device->port.poller ? ar_roce_link_of(device) : NULL;

        if (link && !ar_guard_is_inside() && try_lock(link)) {
            send_held_acks(link, false);
            unlock(link);
        }
    }
}
