/* Puts the device together, as the options say. */
#pragma once

#include "core/device/device.h"

/* The same at every call. It starts only when a program opens it or rdma_cm. */
struct ar_device *ar_preload_device(void);
