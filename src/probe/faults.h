/* The faults in force on a device, and when each strikes. Safe from any thread. */
#pragma once

#include "core/device/device.h"
#include "probe/fault_spec.h"

/* Adds the faults, or none of them. If not, the list's `problem` says why. Outside any engine. */
bool ar_faults_add(const struct ar_device *device, struct ar_fault_list *list);

/* Counts an occasion for faults of a kind. True, with a copy in `spec`, if one strikes. */
bool ar_fault_strikes(const struct ar_device *device, enum ar_fault_kind kind, uint32_t qpn,
                      struct ar_fault_spec *spec);

/* The task that strikes those which wait only for their time. */
void ar_faults_run_timed(struct ar_task *task);
