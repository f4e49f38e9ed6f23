/* The faults that are states of the device: a port that is down, and fatal errors. */
#pragma once

#include "core/device/device.h"
#include "probe/fault_spec.h"

/* For port_down, port_up and device_fatal. From any context: QPs and events follow in a task. */
void ar_outage_begin(struct ar_device *device, const struct ar_fault_spec *spec);
/* That task. It also brings the port back up after `time=`. */
void ar_outage_follow(struct ar_task *task);
