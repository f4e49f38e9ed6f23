/*
 * The probe: faults, strict checks, chaos, profiles, capture, and the service behind `anyrdma
 * stat`. It is a set of layers around the device, which knows nothing of them. Those on the verbs
 * and the links are stacked only once something needs them, so that they cost nothing until then.
 */
#pragma once

#include "probe/state.h"

/* Once, when the host has all its devices and none has started: reads the options. `probe` lasts as
 * long as the device. */
void ar_probe_init(struct ar_probe *probe, struct ar_device *device);

/* The first step of the device's `add_parts`. An explained errno value if an option is wrong. */
int ar_probe_prepare(struct ar_device *device);
/* Its last step: stacks the layers that the options need, and starts the control service. */
void ar_probe_start(struct ar_device *device);
