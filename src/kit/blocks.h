/* Registered memory for large messages, with a cache, because registering is slow. */
#pragma once

#include "base/list.h"
#include "kit/arena.h"

struct ar_block {
    struct ar_list node;
    struct ar_region region;
};

struct ar_blocks {
    struct ar_arena arena;
    struct ar_list idle; /* the least recently used first */
    size_t idle_count;
    uint64_t idle_bytes;
    uint64_t max_idle_bytes;
};

void ar_blocks_init(struct ar_blocks *blocks, struct ibv_pd *pd, uint64_t max_idle_bytes);
void ar_blocks_finish(struct ar_blocks *blocks);

int ar_blocks_get(struct ar_blocks *blocks, size_t size, struct ar_block **block);

/* Accepts NULL. */
void ar_blocks_put(struct ar_blocks *blocks, struct ar_block *block);
