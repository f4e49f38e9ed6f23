/* The RoCE link: RoCEv2 packets to other hosts, through a carrier. Users know it as the wire. */
#pragma once

#include "core/device/device.h"
#include "link/roce/carrier.h"

/* From the device's `add_parts`, once. Takes over the carrier. Returns 0 or ENOMEM. */
int ar_roce_link_add(struct ar_device *device, struct ar_carrier *carrier);
