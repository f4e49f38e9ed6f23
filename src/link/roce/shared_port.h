/* The link's usual carrier: the host's UDP port, shared with this user's other processes. */
#pragma once

#include "core/device/device.h"
#include "link/roce/carrier.h"

/* It receives the packets for this process's QPs, for its groups, and some for QP 1. */
int ar_shared_port_open(struct ar_device *device, struct ar_carrier **carrier);
