/* What `anyrdma stat` shows of a process, as JSON. The names are public. */
#pragma once

#include "core/device/device.h"

/* The device's QPs and counters in a new memfd, or -1. Outside any engine. */
int ar_snapshot_take(const struct ar_device *device);

/* The same for `rdma`, as probe/resources.h describes. */
int ar_snapshot_take_resources(struct ar_device *device);
