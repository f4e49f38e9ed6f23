#include "link/roce/receiver.h"

#include <sched.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "link/roce/attachment.h"
#include "link/roce/groups.h"
#include "link/roce/roce.h"

/* Waking costs the sender too, so the progress thread waits a moment for more of a stream. */
#define LINGER_NS (30 * AR_US)
#define TURN_NS (500 * AR_US)

enum {
    MAX_HELD_ACKS = 16,
    STREAM_PACKETS = 4,
};

struct ar_carrier *_Atomic ar_roce_carrier;

static struct receiver {
    _Alignas(AR_CACHE_LINE) _Atomic bool busy; /* one thread at a time keeps packets in order */
    _Atomic uint32_t polls;
    uint32_t held_count;
    uint32_t held_acks[MAX_HELD_ACKS]; /* QP numbers */

    _Alignas(AR_CACHE_LINE) _Atomic bool polling;
    bool watched; /* this and the rest are the progress thread's */
    uint32_t polls_seen;
    struct ar_watch watch;
    struct ar_task task;
} receiver;

static bool try_lock(void)
{
    return !ar_load_relaxed(&receiver.busy) &&
           !atomic_exchange_explicit(&receiver.busy, true, memory_order_acquire);
}

static void unlock(void)
{
    ar_store_release(&receiver.busy, false);
}

static void visit_qp(uint32_t qpn, const struct ar_inbound *packets, size_t count, bool may_hold)
{
    struct ar_qp *qp = ar_qp_enter_number(qpn);
    struct ar_attachment *attachment = qp ? ar_attachment_of(qp) : NULL;
    struct ar_engine *engine = qp ? ar_qp_engine(qp) : NULL;

    if (!attachment ||
        (count && qp->type == IBV_QPT_UD && ar_port_find_gid(&packets->address->dgid) < 0))
        ar_counter_add(AR_COUNT_MISDIRECTED_PACKETS, count);
    else if (ar_attachment_receive(attachment, packets, count,
                                   may_hold && receiver.held_count < MAX_HELD_ACKS))
        receiver.held_acks[receiver.held_count++] = qpn;
    if (engine)
        ar_engine_leave(engine);
}

/* Most have gone with a reply by now. */
static void send_held_acks(void)
{
    while (receiver.held_count)
        visit_qp(receiver.held_acks[--receiver.held_count], NULL, 0, false);
}

/* Returns how many of the packets it took. */
static size_t deliver(const struct ar_inbound *packets, size_t count, bool may_hold)
{
    const uint32_t qpn = ar_bth_dest_qpn(packets->data);
    size_t run = 1;

    if (qpn == AR_MANAGEMENT_QPN) {
        ar_management_receive(packets);
    } else if (qpn == AR_MULTICAST_QPN) {
        ar_groups_deliver(packets);
    } else {
        while (run < count && ar_bth_dest_qpn(packets[run].data) == qpn &&
               ar_gid_equal(&packets[run].address->dgid, &packets->address->dgid))
            run++;
        visit_qp(qpn, packets, run, may_hold);
    }
    return run;
}

/* With the lock. Returns how many packets there were. */
static size_t receive(struct ar_carrier *carrier, bool may_hold)
{
    const struct ar_inbound *packets;

    send_held_acks();

    const size_t count = carrier->receive(carrier, &packets);
    for (size_t at = 0; at < count;)
        at += deliver(packets + at, count - at, may_hold);
    return count;
}

bool ar_receiver_poll(void)
{
    struct ar_carrier *carrier = ar_load_acquire(&ar_roce_carrier);

    if (!carrier || !try_lock())
        return false;

    ar_add_relaxed(&receiver.polls, 1);
    /* Only while `polling` is somebody sure to come back for an acknowledgement that is held. */
    const size_t count = receive(carrier, ar_load_relaxed(&receiver.polling));
    unlock();
    return count;
}

/* False if another thread is receiving. */
static bool take_turn(void)
{
    struct ar_carrier *carrier = ar_load_acquire(&ar_roce_carrier);

    if (!carrier || !try_lock())
        return false;

    const uint64_t start_ns = ar_now_ns();
    uint64_t linger_ns = 0;
    for (uint64_t now_ns = start_ns; now_ns < start_ns + TURN_NS;) {
        const size_t count = receive(carrier, false);

        now_ns = ar_now_ns();
        if (count >= STREAM_PACKETS)
            linger_ns = now_ns + LINGER_NS;
        if (now_ns >= linger_ns || ar_load_relaxed(&receiver.polling))
            break;
    }
    unlock();
    return true;
}

void ar_roce_receive(void)
{
    if (!take_turn())
        sched_yield();
}

static void carrier_is_ready(struct ar_watch *watch, uint32_t events)
{
    (void)watch;
    (void)events;
    ar_roce_receive();
}

/* While anybody waits for a socket, every packet pays for a wake-up. */
static void follow_polling(struct ar_task *task)
{
    struct ar_carrier *carrier = ar_roce_carrier;
    const bool wanted = !receiver.polling;

    if (wanted != receiver.watched) {
        if (!wanted)
            ar_progress_unwatch(&receiver.watch);
        receiver.watched = wanted && ar_progress_watch(&receiver.watch, EPOLLIN) == 0;
        if (carrier->set_watched)
            carrier->set_watched(carrier, wanted);
    }
    /* A thread whose CQ is never empty polls all the time, and yet never comes here. */
    const uint32_t polls = ar_load_relaxed(&receiver.polls);
    const bool served = (!wanted && polls != receiver.polls_seen) || take_turn();
    receiver.polls_seen = polls;
    if (!served || !receiver.watched)
        ar_task_schedule(task, (ar_now_ns() / AR_MS + 1) * AR_MS);
}

void ar_receiver_set_polling(bool polling)
{
    receiver.polling = polling;
    if (ar_roce_carrier)
        ar_task_schedule(&receiver.task, 0);
}

void ar_receiver_start(struct ar_carrier *carrier)
{
    receiver.watch = (struct ar_watch){carrier->fd, carrier_is_ready};
    receiver.task.run = follow_polling;
    ar_roce_carrier = carrier;
    ar_task_schedule(&receiver.task, 0);
}

void ar_receiver_forget(void)
{
    struct ar_carrier *carrier = atomic_exchange(&ar_roce_carrier, NULL);

    if (carrier)
        carrier->close(carrier);
    receiver = (struct receiver){0};
}

/* A peer must not be left to time out on a message that this process has consumed. */
__attribute__((destructor)) static void acknowledge_at_exit(void)
{
    if (!ar_roce_carrier || ar_load_relaxed(&ar_guard_self->sections) % 2 || !try_lock())
        return;
    send_held_acks();
    unlock();
}
