/* A set of address ranges that may overlap. Nodes live inside their owners: it never allocates. */
#pragma once

#include "base/compiler.h"

/* Set `start` and `end` before inserting it. */
struct ar_interval {
    uintptr_t start;
    uintptr_t end;
    uintptr_t subtree_end;
    struct ar_interval *children[2];
};

void ar_intervals_insert(struct ar_interval **root, struct ar_interval *node);
void ar_intervals_remove(struct ar_interval **root, const struct ar_interval *node);

/* Visits those that overlap [start, end), until `visit` returns false; then it does too. */
bool ar_intervals_visit(struct ar_interval *root, uintptr_t start, uintptr_t end,
                        bool (*visit)(struct ar_interval *node, void *argument), void *argument);
