/* What a port's going down and coming up does to its QPs. */
#pragma once

#include "core/device/device.h"

/* The port's `state_task`: updates every QP, and raises the events. Outside any engine. */
void ar_port_apply_state(struct ar_task *task);
