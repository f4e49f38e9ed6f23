/* --strict's findings: their report, the check for leaks, and the exit status. */
#pragma once

#include "probe/state.h"

static inline bool ar_strict_wants(const struct ar_device *device, enum ar_check check)
{
    return ar_probe_of(device)->strict_checks >> check & 1;
}

/* Does nothing if the check is off. */
AR_PRINTF(3, 4)
void ar_strict_report(const struct ar_device *device, enum ar_check check, const char *format, ...);

/* Reports the objects that a context still has. */
void ar_strict_closing(struct ibv_context *context);
