#include "kit/channel/mr_cache.h"

#define MIN_REGION_SIZE 16384
#define MAX_IDLE_REGIONS 64

void ar_mr_cache_init(struct ar_mr_cache *cache, struct ibv_pd *pd, uint32_t access, int numa_node,
                      uint64_t max_idle_bytes)
{
    *cache = (struct ar_mr_cache){
        .arena = {pd, access, .shareable = true, .fd = -1, .numa_node = numa_node},
        .max_idle_bytes = max_idle_bytes};
    ar_list_init(&cache->idle);
}

static void take(struct ar_mr_cache *cache, struct ar_region *region)
{
    ar_list_remove(&region->node);
    cache->idle_count--;
    cache->idle_bytes -= region->size;
}

static void trim(struct ar_mr_cache *cache, size_t count, uint64_t bytes)
{
    ar_list_for_each(struct ar_region, region, &cache->idle, node) {
        if (cache->idle_count <= count && cache->idle_bytes <= bytes)
            return;
        take(cache, region);
        cache->registered_bytes -= region->size;
        ar_region_free(region);
    }
}

void ar_mr_cache_finish(struct ar_mr_cache *cache)
{
    trim(cache, 0, 0);
    ar_arena_finish(&cache->arena);
}

/* Four sizes for each power of two, so that similar messages share a region with little waste. */
static size_t region_size(size_t size)
{
    if (size <= MIN_REGION_SIZE)
        return MIN_REGION_SIZE;
    return ar_align_up(size, UINT64_C(1) << (61 - __builtin_clzll(size)));
}

/* The most recently used region that is neither too small nor far too large. */
static struct ar_region *find(const struct ar_mr_cache *cache, size_t size)
{
    for (const struct ar_list *node = cache->idle.prev; node != &cache->idle; node = node->prev) {
        struct ar_region *region = ar_container_of(node, struct ar_region, node);

        if (region->size >= size && region->size / 4 <= region_size(size))
            return region;
    }
    return NULL;
}

int ar_mr_cache_get(struct ar_mr_cache *cache, size_t size, struct ar_region **region)
{
    *region = find(cache, size);
    if (*region) {
        take(cache, *region);
        return 0;
    }

    int status = ar_arena_allocate(&cache->arena, region_size(size), region);

    /* The cache may be what has used up the limit on locked memory. */
    if (status && cache->idle_count) {
        trim(cache, 0, 0);
        status = ar_arena_allocate(&cache->arena, region_size(size), region);
    }
    if (status)
        return -ENOMEM;
    cache->registered_bytes += (*region)->size;
    return 0;
}

void ar_mr_cache_put(struct ar_mr_cache *cache, struct ar_region *region)
{
    if (!region)
        return;
    ar_list_append(&cache->idle, &region->node);
    cache->idle_count++;
    cache->idle_bytes += region->size;
    trim(cache, MAX_IDLE_REGIONS, cache->max_idle_bytes);
}
