/* The strict checks of an address, which the device itself takes as lenient adapters do. */
#pragma once

#include "core/device/device.h"

/* `call` is the verb that the program has passed it to. */
void ar_strict_check_address(const struct ar_device *device, const struct ibv_ah_attr *attr,
                             const char *call);
