#include "probe/layers/connections.h"

#include "cm/id/cma.h"
#include "probe/capture.h"
#include "probe/chaos/dice.h"
#include "probe/chaos/gate.h"
#include "probe/faults.h"
#include "probe/participant.h"
#include "probe/strict/findings.h"

static struct ar_cm_fault request_fault(const struct ar_cm_path *path, bool arriving)
{
    const struct ar_occasion request = {path->device, 0, &path->address.dgid};
    struct ar_fault_spec spec;

    if (arriving)
        ar_participant_note_request();
    if (!arriving && ar_fault_strikes(request, AR_FAULT_CONNECT_TIMEOUT, &spec))
        return (struct ar_cm_fault){.silence_ns = spec.time_ns};
    return (struct ar_cm_fault){.rejected =
                                    ar_fault_strikes(request, AR_FAULT_CONNECT_REJECT, NULL),
                                .origin = !arriving && ar_strict_is_on() ? ar_stack_here() : NULL};
}

static void listener_was_late(void *origin, const char *address)
{
    ar_strict_report(AR_CHECK_LATE_LISTENER, AR_AT(origin),
                     "nobody listened on %s when rdma_connect asked; anyrdma asked again, but an "
                     "adapter gives RDMA_CM_EVENT_REJECTED",
                     address);
}

static uint64_t event_delay_ns(uint32_t type)
{
    if (!ar_chaos_is_on() || type >= AR_CM_EVENT_USER)
        return 0;
    /* The peer's last messages came through the same adapter before its farewell did. */
    if (type == AR_CM_EVENT_DISCONNECTED)
        ar_chaos_open_gates();
    return ar_chaos_event_delay_ns();
}

const struct ar_cm_hooks ar_probe_cm_hooks = {.request_fault = request_fault,
                                              .sent_locally = ar_capture_mad,
                                              .listener_was_late = listener_was_late,
                                              .event_delay_ns = event_delay_ns};
