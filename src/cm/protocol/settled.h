/*
 * The prints of the last requests whose senders have moved on. Each set keeps its newest, so one is
 * all but sure to outlast several thousand later ones. All zeros is empty.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
    AR_CM_SETTLED_BITS = 11,
    AR_CM_SETTLED_WAYS = 16,
};

struct ar_cm_settled {
    uint64_t prints[1 << AR_CM_SETTLED_BITS][AR_CM_SETTLED_WAYS];
};

/* A print is a hash, and not 0. */
static inline bool ar_cm_settled_has(const struct ar_cm_settled *settled, uint64_t print)
{
    for (size_t way = 0; way < AR_CM_SETTLED_WAYS; way++)
        if (settled->prints[print >> (64 - AR_CM_SETTLED_BITS)][way] == print)
            return true;
    return false;
}

static inline void ar_cm_settled_add(struct ar_cm_settled *settled, uint64_t print)
{
    uint64_t *set = settled->prints[print >> (64 - AR_CM_SETTLED_BITS)];

    if (ar_cm_settled_has(settled, print))
        return;
    memmove(set + 1, set, (AR_CM_SETTLED_WAYS - 1) * sizeof(*set));
    set[0] = print;
}
