/*
 * The probe: faults, strict checks, profiles, capture, and the socket behind `anyrdma stat`. It is
 * a layer around the device. Verbs that manage objects always pass through it (calls.h), but the
 * entries of the data path are only swapped for its own once something needs them.
 */
#pragma once

#include "probe/fault_spec.h"

/* Once, after the links are registered and before the device starts. */
void ar_probe_register(void);

/* 0, or an explained errno value if the options cannot be honoured. */
int ar_probe_check_options(void);

/* Puts faults in force, as ar_faults_add() does, and the layer in place. */
bool ar_probe_inject(struct ar_fault_list *list);

/* Replaces an entry of a table that other threads may be calling through. */
#define ar_probe_swap(entry, function) __atomic_store_n(&(entry), function, __ATOMIC_RELEASE)
