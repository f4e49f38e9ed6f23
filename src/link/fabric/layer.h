/*
 * In a fabric, the local link reaches every host. This layer over it is the network between them:
 * it loses what a cut or a dead port would, and takes the time of the fabric's rate and latency.
 *
 * It judges a request as that leaves. One that is in a ring has crossed, as one has that an adapter
 * has received for a program that is yet to run.
 */
#pragma once

#include "core/device/device.h"

/* After the links, and before the probe. Returns 0 or an errno value. */
int ar_fabric_layer_add(struct ar_device *device);
