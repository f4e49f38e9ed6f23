/*
 * The host (core/host/host.h) of a program that runs with --proxy. The transport and rdma_cm still
 * run in the program. The proxy supplies addresses, routes, QP numbers and ports.
 */
#pragma once

#include "core/device/device.h"
#include "link/roce/carrier.h"

extern const struct ar_host_ops ar_proxy_host_ops;

/* From the device's `add_parts`. Returns 0 or an explained errno value. */
int ar_proxy_client_open_carrier(struct ar_device *device, struct ar_carrier **carrier);
/* After the RoCE link is added: stacks the layers that tell the proxy of QPs and groups. */
void ar_proxy_client_start(struct ar_device *device);
