/* The real kernel's NETLINK_RDMA, where there is one. */
#pragma once

#include "preload/netlink/request.h"

#define AR_NETLINK_NO_KERNEL (-1)

/* As socket(), with SOCK_CLOEXEC and SOCK_NONBLOCK in `flags`. */
int ar_netlink_open_kernel(int flags);

/*
 * Passes a request on, and adds the kernel's answers but for the one that ends them. Returns 0, an
 * errno value, or AR_NETLINK_NO_KERNEL.
 */
int ar_netlink_ask_kernel(const struct ar_netlink_request *request);
