/* The layer between core and each link, where every request passes. */
#pragma once

#include "core/device/device.h"

/* Does nothing if already stacked. Outside any engine. */
void ar_probe_stack_links(struct ar_device *device);
