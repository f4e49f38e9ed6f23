/*
 * Call sites: where the program, or a library of its own, asks for a verb. Frames of libibverbs and
 * librdmacm are passed over, and so are those of their headers' inline functions.
 */
#pragma once

#include "probe/census.h"
#include "probe/stack/stack.h"

/* False if the stack has none. Slow: it reads the program's symbols. */
bool ar_site_find(const struct ar_stack *stack, struct ar_site *site);

/* Whether the stack's site is the one that a fault names. `stack` may be NULL. */
bool ar_site_matches(const struct ar_stack *stack, const struct ar_fault_spec *spec);
