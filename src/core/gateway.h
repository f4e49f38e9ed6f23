/*
 * A gateway stands for the host, for a process that has no network of its own. Whatever the host's
 * processes otherwise learn from the kernel, or settle among themselves, is then asked of it.
 * Each entry returns 0 or an errno value, which it explains unless it is an ordinary answer.
 */
#pragma once

#include "core/survey.h"

struct ar_gateway {
    int (*survey)(struct ar_survey *survey);
    /* A block of QP numbers, in place of any that it gave before. It is also rdma_cm's tag. */
    int (*take_block)(uint32_t *block);
    int (*find_source)(const union ibv_gid *destination, uint32_t scope, struct ar_gid *source);
    /* For rdma_cm: see cm/protocol/bind_key.h. */
    int (*claim_port)(uint64_t position, bool alone);
    void (*release_port)(uint64_t position);
};

/* NULL without one. Set before the port is first looked at. */
extern const struct ar_gateway *ar_gateway;
