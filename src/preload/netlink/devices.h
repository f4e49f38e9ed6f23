/* The answers to `rdma dev`, `rdma link` and `rdma system`. Each returns 0 or an errno value. */
#pragma once

#include "preload/netlink/request.h"

int ar_netlink_get_device(const struct ar_netlink_request *request, struct ar_device *device);
int ar_netlink_get_port(const struct ar_netlink_request *request, struct ar_device *device);
int ar_netlink_get_system(const struct ar_netlink_request *request);
