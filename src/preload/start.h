/* Assembles the device from its host, links, rdma_cm and probe, as the options say. */
#pragma once

#include "core/device/device.h"

/* Creates it at the first call. It starts only when the program opens it, or opens rdma_cm. */
struct ar_device *ar_preload_device(void);
