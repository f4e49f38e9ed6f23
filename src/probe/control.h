/* Serves the requests of control_protocol.h. */
#pragma once

#include "core/device/device.h"
#include "probe/fault_spec.h"

void ar_control_start(struct ar_device *device);

/* Puts faults in force, as ar_faults_add() does, and the layers that they need in place. */
bool ar_control_inject(struct ar_device *device, struct ar_fault_list *list);
