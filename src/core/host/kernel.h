/* The host that is the process's own network namespace. */
#pragma once

#include "core/host/host.h"

extern const struct ar_host_ops ar_kernel_host_ops;

/* As `find_claim`, on another host of a fabric, whose file is from ar_fabric_open_claims(). */
uint64_t ar_kernel_find_far_claim(int claims_fd, uint64_t start, uint64_t end);
