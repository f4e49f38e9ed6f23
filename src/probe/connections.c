#include "probe/connections.h"

#include "base/clock.h"
#include "cm/cm.h"
#include "cm/mad/agent.h"
#include "probe/capture.h"
#include "probe/faults.h"

static struct ar_cm_fault request_fault(bool arriving)
{
    struct ar_fault_spec spec;

    if (ar_port_unplugged)
        return (struct ar_cm_fault){.silence_ns = AR_SECOND};
    if (!arriving && ar_fault_strikes(AR_FAULT_CONNECT_TIMEOUT, 0, &spec))
        return (struct ar_cm_fault){.silence_ns = spec.time_ns};
    return (struct ar_cm_fault){.rejected = ar_fault_strikes(AR_FAULT_CONNECT_REJECT, 0, &spec)};
}

void ar_connections_register(void)
{
    ar_cm_set_hooks(&(struct ar_cm_hooks){
        .request_fault = request_fault,
        .sent_locally = ar_capture_is_on() ? ar_capture_mad : NULL,
    });
}
