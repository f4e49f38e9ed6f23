#include "probe/connections.h"

#include "probe/capture.h"
#include "probe/faults.h"

static struct ar_cm_fault request_fault(const struct ar_cm_path *path, bool arriving)
{
    const struct ar_occasion request = {path->device, 0, &path->address.dgid};
    struct ar_fault_spec spec;

    if (!arriving && ar_fault_strikes(request, AR_FAULT_CONNECT_TIMEOUT, &spec))
        return (struct ar_cm_fault){.silence_ns = spec.time_ns};
    return (struct ar_cm_fault){.rejected =
                                    ar_fault_strikes(request, AR_FAULT_CONNECT_REJECT, NULL)};
}

const struct ar_cm_hooks ar_probe_cm_hooks = {.request_fault = request_fault,
                                              .sent_locally = ar_capture_mad};
