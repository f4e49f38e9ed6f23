#include "probe/connections.h"

#include "probe/capture.h"
#include "probe/faults.h"

static struct ar_cm_fault request_fault(const struct ar_device *device, bool arriving)
{
    struct ar_fault_spec spec;

    if (!arriving && ar_fault_strikes(device, AR_FAULT_CONNECT_TIMEOUT, 0, &spec))
        return (struct ar_cm_fault){.silence_ns = spec.time_ns};
    return (struct ar_cm_fault){.rejected =
                                    ar_fault_strikes(device, AR_FAULT_CONNECT_REJECT, 0, NULL)};
}

const struct ar_cm_hooks ar_probe_cm_hooks = {.request_fault = request_fault,
                                              .sent_locally = ar_capture_mad};
