#include "probe/outage.h"

#include "base/clock.h"
#include "core/events.h"
#include "link/local/connection.h"
#include "probe/walk.h"

static void settle(struct ar_task *task);

static _Atomic bool fatal;
static _Atomic uint64_t up_at_ns;  /* 0 unless the port is to come back by itself */
static _Atomic uint32_t changes;   /* of the port's state: odd while it is down */
static uint32_t announced_changes; /* the progress thread's */
static bool announced_fatal;       /* likewise */
static struct ar_task settling = {.run = settle};

bool ar_outage_is_fatal(void)
{
    return ar_load_relaxed(&fatal);
}

void ar_outage_fail_qp(struct ar_qp *qp)
{
    if (qp->state == IBV_QPS_RESET || qp->state == IBV_QPS_ERR)
        return;
    if (!fatal)
        ar_raise_qp_event(qp, IBV_EVENT_QP_FATAL);
    ar_qp_enter_error(qp);
}

static void fail_if_chosen(struct ar_qp *qp, void *argument)
{
    const uint32_t *qpn = argument;

    if (!*qpn || *qpn == qp->number)
        ar_outage_fail_qp(qp);
}

void ar_outage_fail_qps(uint32_t qpn)
{
    ar_walk_all_qps(fail_if_chosen, &qpn);
}

/* Peers on this host pass the port by, so the QP itself has to turn them away. */
static void follow_port(struct ar_qp *qp, void *argument)
{
    (void)argument;
    ar_qp_publish_gate(qp);
    if (ar_port_unplugged && ar_connection_of(qp))
        ar_connection_of(qp)->inbound = 0;
}

static void set_unplugged(bool unplugged)
{
    if (atomic_exchange(&ar_port_unplugged, unplugged) != unplugged)
        changes++;
}

static void settle(struct ar_task *task)
{
    const uint64_t deadline_ns = up_at_ns;

    if (deadline_ns && deadline_ns <= ar_now_ns() && !fatal) {
        up_at_ns = 0;
        set_unplugged(false);
    } else if (deadline_ns && !fatal) {
        ar_task_schedule(task, deadline_ns);
    }
    if (fatal && !announced_fatal) {
        announced_fatal = true;
        ar_raise_port_event(IBV_EVENT_DEVICE_FATAL);
        ar_outage_fail_qps(0);
    }
    while (!fatal && announced_changes != changes) {
        ar_walk_all_qps(follow_port, NULL);
        ar_raise_port_event(++announced_changes % 2 ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
    }
}

void ar_outage_begin(const struct ar_fault_spec *spec)
{
    if (fatal)
        return;
    fatal = spec->kind == AR_FAULT_DEVICE_FATAL;
    up_at_ns = spec->time_ns ? ar_now_ns() + spec->time_ns : 0;
    set_unplugged(spec->kind != AR_FAULT_PORT_UP);
    ar_task_schedule(&settling, 0);
}

void ar_outage_forget(void)
{
    fatal = false;
    announced_fatal = false;
    ar_port_unplugged = false;
    up_at_ns = 0;
    changes = 0;
    announced_changes = 0;
}
