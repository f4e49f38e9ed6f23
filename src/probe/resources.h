/* What `rdma resource` and `rdma statistic` show of a process, in the attributes of NETLINK_RDMA.
 */
#pragma once

#include "base/nlattr.h"
#include "core/device/device.h"

/*
 * Adds an entry, such as RDMA_NLDEV_ATTR_RES_QP_ENTRY, for each context, PD, CQ, SRQ, region, QP
 * and counter. None has a process id, which depends on who asks; the process's own view of that
 * comes first, as RDMA_NLDEV_ATTR_RES_PID. Outside any engine.
 */
void ar_resources_describe(struct ar_device *device, struct ar_nl_buffer *out);

void ar_resources_put_counter(struct ar_nl_buffer *out, enum ar_counter counter, uint64_t value);
