/* What `anyrdma stat` shows of a process, as JSON. The names are public, but for `own_`. */
#pragma once

#include "core/device/device.h"

/* The port, counters, faults, regions and QPs in a new memfd, or -1. Outside any engine. */
int ar_snapshot_take(struct ar_device *device, bool lists_regions);

/* The same for `rdma`, as probe/resources.h describes. */
int ar_snapshot_take_resources(struct ar_device *device);
