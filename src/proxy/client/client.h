/*
 * The host of a program that runs with --proxy. The transport and rdma_cm run in the client as
 * ever. The proxy answers their questions about the host, and is told whom each QP talks to.
 */
#pragma once

#include "core/device/device.h"
#include "link/roce/carrier.h"

extern const struct ar_host_ops ar_proxy_host_ops;

/* From the device's `add_parts`. Returns 0 or an explained errno value. */
int ar_proxy_client_open_carrier(struct ar_device *device, struct ar_carrier **carrier);
/* Once it has the RoCE link: stacks the layer that announces connections. */
void ar_proxy_client_start(struct ar_device *device);
