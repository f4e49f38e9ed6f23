/* The local link: shared memory between the processes of one user on one host. */
#pragma once

#include "core/device/device.h"

/* From the device's `add_parts`. Does nothing if it has the link. Returns 0 or ENOMEM. */
int ar_local_link_add(struct ar_device *device);
