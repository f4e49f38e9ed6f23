/* Naming what still uses an object that a program tries to destroy. */
#pragma once

#include "core/device/device.h"
#include "core/device/object.h"

/* Explains which objects use this one, and returns EBUSY. */
int ar_refuse_busy(struct ar_device *device, const struct ar_object *object);
