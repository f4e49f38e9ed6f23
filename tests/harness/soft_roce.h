/* Where Soft-RoCE, the reference for these tests, departs from the man pages and from adapters. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

bool on_soft_roce(void);

/* Skips the case with this name if the device is known to fail it. */
void skip_known_fault(const char *name);

/* Whether the statuses are the same, or as near as the device comes. */
bool status_matches(enum ibv_wc_status actual, enum ibv_wc_status expected);
