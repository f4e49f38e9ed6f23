/* The host that is the process's own network namespace. */
#pragma once

#include "core/host/host.h"

extern const struct ar_host_ops ar_kernel_host_ops;
