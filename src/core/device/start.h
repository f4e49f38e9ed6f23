/* Starting a device in a process: at its first use, and again in a forked child. */
#pragma once

#include "core/device/device.h"

/* Does nothing if it runs already. Returns 0 or an explained errno value. */
int ar_device_start(struct ar_device *device);
