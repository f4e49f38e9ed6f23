/* The layer around the RoCE link's carrier: faults that strike packets, and their capture. */
#pragma once

#include "core/device/device.h"
#include "link/roce/carrier.h"

/* NULL without memory. */
struct ar_carrier *ar_probe_wrap_carrier(struct ar_device *device, struct ar_carrier *below);
