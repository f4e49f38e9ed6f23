/* Taking the port down and up again, as pulling its cable would. */
#pragma once

#include "core/device/device.h"

/* Anywhere. Its QPs and the events follow a moment later, on the progress thread. */
void ar_port_disable(struct ar_device *device, bool disabled);

/* The task that does that. */
void ar_port_announce(struct ar_task *task);
