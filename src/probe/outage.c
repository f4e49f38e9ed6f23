#include "probe/outage.h"

#include "base/clock.h"
#include "cm/cm.h"
#include "core/device/port.h"
#include "core/queue/qp_state.h"
#include "probe/state.h"

#define RETRY_NS (10 * AR_MS)

static void flush_qp(struct ar_qp *qp, void *unused)
{
    (void)unused;
    ar_qp_fail(qp, false);
}

void ar_outage_follow(struct ar_task *task)
{
    struct ar_probe_state *state = ar_container_of(task, struct ar_probe_state, outage_timer);
    struct ar_device *device = state->device;
    const uint64_t up_ns = device->has_failed ? 0 : state->port_up_ns;

    if (up_ns > ar_now_ns()) {
        ar_task_schedule(task, up_ns);
    } else if (up_ns) {
        state->port_up_ns = 0;
        ar_port_disable(device, false);
    } else if (device->has_failed && !state->announced_fatal) {
        state->announced_fatal = true;
        ar_device_raise_event(device, IBV_EVENT_DEVICE_FATAL);
        ar_device_for_each_qp(device, flush_qp, NULL);
    }
    if (state->announced_fatal && !state->removed_ids &&
        !(state->removed_ids = ar_cm_remove_device(device)))
        ar_task_schedule(task, ar_now_ns() + RETRY_NS);
}

void ar_outage_begin(struct ar_device *device, const struct ar_fault_spec *spec)
{
    struct ar_probe_state *state = ar_probe_state_of(device);

    if (device->has_failed)
        return;
    device->has_failed = spec->kind == AR_FAULT_DEVICE_FATAL;
    state->port_up_ns = spec->time_ns ? ar_now_ns() + spec->time_ns : 0;
    ar_port_disable(device, spec->kind != AR_FAULT_PORT_UP);
    ar_task_schedule(&state->outage_timer, 0);
}
