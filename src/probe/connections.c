#include "probe/connections.h"

#include "base/clock.h"
#include "cm/transport.h"
#include "probe/capture.h"
#include "probe/faults.h"

static struct ar_cm_fate judge(bool arriving)
{
    struct ar_fault_spec spec;

    if (ar_port_unplugged)
        return (struct ar_cm_fate){.silence_ns = AR_SECOND};
    if (!arriving && ar_fault_strikes(AR_FAULT_CONNECT_TIMEOUT, 0, &spec))
        return (struct ar_cm_fate){.silence_ns = spec.time_ns};
    return (struct ar_cm_fate){.rejected = ar_fault_strikes(AR_FAULT_CONNECT_REJECT, 0, &spec)};
}

void ar_connections_register(void)
{
    ar_cm_hooks.judge = judge;
    if (ar_capture_is_on())
        ar_cm_hooks.sent_locally = ar_capture_mad;
}
