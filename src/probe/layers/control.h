/* Serves the requests of control_protocol.h. */
#pragma once

#include "core/device/device.h"
#include "probe/faults.h"

/* Also stacks the layers of any faults that the process has had. */
void ar_control_start(struct ar_device *device);

/* Stacks the layers that faults need, and then does ar_faults_add(). */
bool ar_control_inject(struct ar_faults *faults, struct ar_fault_list *list);
