/* The answers to `rdma resource` and `rdma statistic`. Each returns 0 or an errno value. */
#pragma once

#include "preload/netlink/request.h"

int ar_netlink_get_summary(const struct ar_netlink_request *request, struct ar_device *device);
/* QPs, PDs, CQs or regions, as the command says. */
int ar_netlink_get_objects(const struct ar_netlink_request *request, struct ar_device *device);
int ar_netlink_get_counters(const struct ar_netlink_request *request, struct ar_device *device);
