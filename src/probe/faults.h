/* The faults in force on a device, and when each strikes. Safe from any thread. */
#pragma once

#include "core/device/device.h"
#include "probe/fault_spec.h"

/* Adds the faults, or none of them. If not, the list's `problem` says why. Outside any engine. */
bool ar_faults_add(const struct ar_device *device, struct ar_fault_list *list);

/* Counts a call, request or packet. True if a fault strikes it. `spec`, if given, gets a copy. */
bool ar_fault_strikes(const struct ar_device *device, enum ar_fault_kind kind, uint32_t qpn,
                      struct ar_fault_spec *spec);

/* The task behind fault_timer: applies the timed faults that are due. */
void ar_faults_run_timed(struct ar_task *task);
