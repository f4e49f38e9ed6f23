/*
 * A pairing heap whose nodes live inside their owners, so nothing is allocated. The least key comes
 * first, and equal keys in the order of their adding. Adding takes constant time, and removing
 * amortised logarithmic time. A heap or a node of zeros is ready for use.
 */
#pragma once

#include "base/compiler.h"

struct ar_heap_node {
    struct ar_heap_node **link; /* the pointer that leads here; NULL while in no heap */
    struct ar_heap_node *child;
    struct ar_heap_node *sibling;
    uint64_t key;
    uint64_t order;
};

struct ar_heap {
    struct ar_heap_node *first; /* NULL if it is empty */
    uint64_t additions;
};

static inline bool ar_heap_holds(const struct ar_heap_node *node)
{
    return node->link;
}

/* The node must be in no heap. */
void ar_heap_add(struct ar_heap *heap, struct ar_heap_node *node, uint64_t key);

/* From whichever heap holds it. Harmless if none does. */
void ar_heap_remove(struct ar_heap_node *node);

/* Moves every node of `from` to `to`. */
void ar_heap_merge(struct ar_heap *to, struct ar_heap *from);

/* Moves the nodes whose keys are at most `key` to `taken`, which must be empty. */
void ar_heap_take_until(struct ar_heap *heap, uint64_t key, struct ar_heap *taken);
