#include "blocks.h"

#include "harness.h"

size_t draw_size(uint64_t *random, size_t most)
{
    const size_t bits = (size_t)(64 - __builtin_clzll(most));

    return 1 + draw_below(random, ar_min(most, (size_t)2 << draw_below(random, bits + 2)));
}

static size_t pages_of(const struct block *block)
{
    return ar_align_up(block->size, dev.page) / dev.page;
}

static bool has_page(const struct block *block, size_t first, size_t count, enum page_state state)
{
    return memchr(block->pages + first, (int)state, count);
}

static size_t pages_touched(size_t start, size_t length)
{
    return (start + length - 1) / dev.page - start / dev.page + 1;
}

bool reaches(const struct block *block, const struct region *region, size_t start, size_t length)
{
    const size_t first = start / dev.page;
    const size_t count = pages_touched(start, length);

    return !memchr(region->is_lost + first, true, count) &&
           !has_page(block, first, count, PAGE_PROTECTED);
}

void accept_reachable(struct block *block, const struct region *region, size_t start, size_t length)
{
    for (size_t part = 0; length; start += part, length -= part) {
        part = ar_min(length, dev.page - start % dev.page);
        if (reaches(block, region, start, part))
            accept_bytes(&block->memory, start, part);
    }
}

void verify_block(const struct block *block)
{
    if (!is_mine(block))
        return;
    for (size_t start = 0; start < block->size; start += dev.page) {
        if (block->pages[start / dev.page] == PAGE_OPEN)
            verify_range(&block->memory, start, ar_min(dev.page, block->size - start));
    }
    if (block->is_displaced)
        CHECK(is_all_foreign(block->mapping, block->size));
}

static void deregister(struct region *region)
{
    if (region->mr)
        CHECK_OK(ibv_dereg_mr(region->mr));
    *region = (struct region){0};
}

void renew_region(struct block *block, struct region *region, uint64_t *random)
{
    /* Most of the block, or a part of any size. */
    const size_t part = draw_size(random, block->size);
    const size_t length = draw_below(random, 4) ? block->size - (part - 1) / 8 : part;
    const size_t start = draw_below(random, block->size - length + 1);
    const size_t count = pages_touched(start, length);

    deregister(region);
    if (block->is_displaced || has_page(block, start / dev.page, count, PAGE_PROTECTED) ||
        has_page(block, start / dev.page, count, PAGE_UNMAPPED))
        return;
    region->start = start;
    region->length = length;
    if (is_mine(block)) {
        region->mr = ibv_reg_mr(dev.pd, block->mapping + start, length, FULL_ACCESS);
        CHECK(region->mr);
        region->base = (uintptr_t)block->mapping;
        region->rkey = region->mr->rkey;
    }
}

void share_regions(struct block *block)
{
    struct remote mine[BLOCK_REGIONS];
    struct remote theirs[BLOCK_REGIONS];

    for (size_t i = 0; i < BLOCK_REGIONS; i++)
        mine[i] = (struct remote){block->regions[i].base, 0, block->regions[i].rkey};
    exchange(mine, theirs, sizeof(mine));
    for (size_t i = 0; i < BLOCK_REGIONS && !is_mine(block); i++) {
        block->regions[i].base = theirs[i].addr;
        block->regions[i].rkey = (uint32_t)theirs[i].rkey;
    }
}

static void allocate(struct block *block, enum sharing sharing, uint64_t seed)
{
    struct buffer *memory = &block->memory;

    if (block->kind == BLOCK_SHARED)
        block->mapping = map_shared(sharing, block->size, NULL, &memory->bytes);
    else if (block->kind == BLOCK_PRIVATE)
        block->mapping = memory->bytes = map_pages(block->size);
    else
        block->mapping = memory->bytes = malloc(block->size);
    memory->size = block->size;
    memory->shadow = malloc(block->size);
    CHECK(memory->bytes && memory->shadow);
    store_bytes(memory, 0, block->size, seed, 0);
}

void make_block(struct block *block, int owner, uint64_t *random)
{
    const enum sharing sharing = (enum sharing)draw_below(random, SHARED_HUGE);
    const uint64_t seed = draw(random);

    *block = (struct block){.owner = owner, .is_whole = true};
    block->kind = (enum block_kind)draw_below(random, BLOCK_SHARED + 1);
    block->size = KIB * draw_size(random, LARGEST_BLOCK / KIB);
    if (block->kind != BLOCK_HEAP)
        block->size = ar_align_up(block->size, dev.page);
    if (is_mine(block))
        allocate(block, sharing, seed);
    renew_region(block, &block->regions[0], random);
}

static void release(struct block *block)
{
    free(block->memory.shadow);
    if (block->kind == BLOCK_HEAP) {
        free(block->mapping);
        return;
    }
    if (block->kind == BLOCK_SHARED)
        CHECK_OK(munmap(block->memory.bytes, block->size));
    /* A hole may be somebody else's by now. */
    for (size_t first = 0, end = 0; first < pages_of(block); first = end + 1) {
        for (end = first; end < pages_of(block) && block->pages[end] != PAGE_UNMAPPED;)
            end++;
        if (end > first)
            CHECK_OK(munmap(block->mapping + first * dev.page, (end - first) * dev.page));
    }
}

void retire_block(struct block *block, uint64_t *random)
{
    /* A registration cache deregisters after the memory has gone, and others may have it. */
    const size_t early = draw_below(random, BLOCK_REGIONS + 1);
    const bool lingers = draw_below(random, 2);

    if (!is_mine(block))
        return;
    for (size_t i = 0; i < early; i++)
        deregister(&block->regions[i]);
    verify_block(block);
    release(block);
    if (lingers)
        sleep_us(100);
    for (size_t i = early; i < BLOCK_REGIONS; i++)
        deregister(&block->regions[i]);
}

static void lose(struct block *block, size_t first, size_t count, enum page_state state)
{
    memset(block->pages + first, (int)state, count);
    for (size_t i = 0; i < BLOCK_REGIONS; i++)
        memset(block->regions[i].is_lost + first, true, count);
}

static void move_private(struct block *block)
{
    lose(block, 0, pages_of(block), PAGE_OPEN);
    if (!is_mine(block))
        return;

    uint8_t *place = map_pages(block->size);
    CHECK(mremap(block->mapping, block->size, block->size, MREMAP_MAYMOVE | MREMAP_FIXED, place) ==
          place);
    block->mapping = block->memory.bytes = place;
}

static void change_private(struct block *block, uint64_t choice, size_t first, size_t count)
{
    const size_t size = count * dev.page;
    uint8_t *start = is_mine(block) ? block->mapping + first * dev.page : NULL;

    if (choice == 0 && block->is_whole) {
        move_private(block);
        return;
    }
    if (has_page(block, first, count, PAGE_UNMAPPED))
        return;
    block->is_whole = false;
    if (choice == 1) {
        lose(block, first, count, PAGE_UNMAPPED);
        CHECK(!start || munmap(start, size) == 0);
    } else if (choice == 2) {
        lose(block, first, count, PAGE_OPEN);
        if (start) {
            map_foreign(start, size, MAP_FIXED);
            accept_bytes(&block->memory, first * dev.page, size);
        }
    } else {
        const bool opens = has_page(block, first, count, PAGE_PROTECTED);

        memset(block->pages + first, opens ? PAGE_OPEN : PAGE_PROTECTED, count);
        CHECK(!start || mprotect(start, size, opens ? READ_WRITE : PROT_NONE) == 0);
    }
}

/* No request may follow through the old keys, since the allocator hands the memory out again. */
static void reallocate(struct block *block, size_t size, uint64_t seed)
{
    struct buffer *memory = &block->memory;

    if (is_mine(block)) {
        block->mapping = memory->bytes = realloc(block->mapping, size);
        memory->shadow = realloc(memory->shadow, size);
        memory->size = size;
        CHECK(memory->bytes && memory->shadow);
        if (size > block->size)
            store_bytes(memory, block->size, size - block->size, seed, 0);
    }
    block->size = size;
    for (size_t i = 0; i < BLOCK_REGIONS; i++)
        deregister(&block->regions[i]);
}

void change_block(struct block *block, uint64_t *random)
{
    const uint64_t choice = draw_below(random, 5);
    const size_t count = draw_size(random, pages_of(block));
    const size_t first = draw_below(random, pages_of(block) - count + 1);

    verify_block(block);
    if (block->kind == BLOCK_PRIVATE) {
        change_private(block, choice, first, count);
    } else if (block->kind == BLOCK_HEAP) {
        reallocate(block, KIB * draw_size(random, LARGEST_BLOCK / KIB), choice);
        renew_region(block, &block->regions[0], random);
    } else {
        /* Its regions are pinned, and go on working. */
        block->is_displaced = true;
        if (is_mine(block))
            map_foreign(block->mapping, block->size, MAP_FIXED);
    }
}
