/* Registered memory for large messages, with a cache, because registering is slow. */
#pragma once

#include "kit/arena.h"

struct ar_mr_cache {
    struct ar_arena arena;
    struct ar_list idle; /* the least recently used first */
    size_t idle_count;
    uint64_t idle_bytes;
    uint64_t max_idle_bytes;
    uint64_t registered_bytes; /* idle or not */
};

/* `access` must let no peer in: a region keeps its key, and what was last in it. */
void ar_mr_cache_init(struct ar_mr_cache *cache, struct ibv_pd *pd, uint32_t access, int numa_node,
                      uint64_t max_idle_bytes);
void ar_mr_cache_finish(struct ar_mr_cache *cache);

int ar_mr_cache_get(struct ar_mr_cache *cache, size_t size, struct ar_region **region);

/* Accepts NULL. */
void ar_mr_cache_put(struct ar_mr_cache *cache, struct ar_region *region);
