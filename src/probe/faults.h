/* The faults in force in this process, and when each strikes. Safe from any thread. */
#pragma once

#include "probe/fault_spec.h"

/* Adds the faults, or none of them. If not, the list's `problem` says why. Outside any engine. */
bool ar_faults_add(struct ar_fault_list *list);

/* Counts an occasion for faults of a kind. True, with a copy in `spec`, if one strikes. */
bool ar_fault_strikes(enum ar_fault_kind kind, uint32_t qpn, struct ar_fault_spec *spec);

/* Counts a call of a verb. Returns 0, or the errno value that it fails with, also in errno. */
int ar_fault_call(enum ar_fault_kind kind);

/* For a forked child, which counts from the start. */
void ar_faults_forget(void);
