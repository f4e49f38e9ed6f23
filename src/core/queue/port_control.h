/* Taking the port down and up again, as pulling its cable would. */
#pragma once

#include "core/device/device.h"

/* Anywhere. Its QPs and the events follow a moment later, on the progress thread. */
void ar_port_disable(struct ar_device *device, bool disabled);

/* That task: updates every QP, and raises the port's event. */
void ar_port_apply_state(struct ar_task *task);
