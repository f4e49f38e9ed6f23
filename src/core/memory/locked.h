/* The count of the pages that an adapter would pin, and the limits on it. */
#pragma once

#include "core/device/device.h"

/* `bytes` are whole pages. Returns 0 or an explained errno value. */
int ar_locked_charge(struct ar_device *device, uint64_t bytes);

static inline void ar_locked_refund(struct ar_device *device, uint64_t bytes)
{
    device->locked_bytes -= bytes;
}
