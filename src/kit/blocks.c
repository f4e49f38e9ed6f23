/* The cache of registered blocks. */
#include "kit/blocks.h"

#include <stdlib.h>

#define MIN_BLOCK_SIZE 16384
#define MAX_IDLE_BLOCKS 64

void ar_blocks_init(struct ar_blocks *blocks, struct ibv_pd *pd, uint64_t max_idle_bytes)
{
    *blocks = (struct ar_blocks){.max_idle_bytes = max_idle_bytes};
    ar_arena_init(&blocks->arena, pd, IBV_ACCESS_REMOTE_READ, true);
    ar_list_init(&blocks->idle);
}

static void take(struct ar_blocks *blocks, struct ar_block *block)
{
    ar_list_remove(&block->node);
    blocks->idle_count--;
    blocks->idle_bytes -= block->region.size;
}

static void trim(struct ar_blocks *blocks, size_t count, uint64_t bytes)
{
    ar_list_for_each(struct ar_block, block, &blocks->idle, node) {
        if (blocks->idle_count <= count && blocks->idle_bytes <= bytes)
            return;
        take(blocks, block);
        ar_region_free(&block->region);
        free(block);
    }
}

void ar_blocks_finish(struct ar_blocks *blocks)
{
    trim(blocks, 0, 0);
    ar_arena_finish(&blocks->arena);
}

/* Four sizes to an octave, so that similar messages share a block and little is wasted. */
static size_t block_size(size_t size)
{
    if (size <= MIN_BLOCK_SIZE)
        return MIN_BLOCK_SIZE;
    return ar_align_up(size, UINT64_C(1) << (61 - __builtin_clzll(size)));
}

/* The most recently used block that is neither too small nor far too large. */
static struct ar_block *find(const struct ar_blocks *blocks, size_t size)
{
    for (const struct ar_list *node = blocks->idle.prev; node != &blocks->idle; node = node->prev) {
        struct ar_block *block = ar_container_of(node, struct ar_block, node);

        if (block->region.size >= size && block->region.size / 4 <= block_size(size))
            return block;
    }
    return NULL;
}

int ar_blocks_get(struct ar_blocks *blocks, size_t size, struct ar_block **block)
{
    *block = find(blocks, size);
    if (*block) {
        take(blocks, *block);
        return 0;
    }

    struct ar_block *made = malloc(sizeof(*made));

    if (!made)
        return ar_fail(ENOMEM, "no memory for a large message");

    int status = ar_arena_allocate(&blocks->arena, block_size(size), &made->region);

    /* The cache may be what has used up the limit on locked memory. */
    if (status && blocks->idle_count) {
        trim(blocks, 0, 0);
        status = ar_arena_allocate(&blocks->arena, block_size(size), &made->region);
    }
    if (status) {
        free(made);
        return -ENOMEM;
    }
    *block = made;
    return 0;
}

void ar_blocks_put(struct ar_blocks *blocks, struct ar_block *block)
{
    if (!block)
        return;
    ar_list_append(&blocks->idle, &block->node);
    blocks->idle_count++;
    blocks->idle_bytes += block->region.size;
    trim(blocks, MAX_IDLE_BLOCKS, blocks->max_idle_bytes);
}
