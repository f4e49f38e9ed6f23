/*
 * Blocks of memory that are registered, protected, replaced and freed at random, and a model of
 * what each key then reaches. Both processes make every call with the same dice, so both know the
 * state of every block. Only its owner has the memory.
 */
#pragma once

#include "buffer.h"
#include "side.h"

#define LARGEST_BLOCK (4 * MIB)
#define BLOCK_PAGES (LARGEST_BLOCK / (4 * KIB))
#define BLOCK_REGIONS 3

enum block_kind {
    BLOCK_HEAP,
    BLOCK_PRIVATE,
    BLOCK_SHARED,
};

enum page_state {
    PAGE_OPEN,
    PAGE_PROTECTED,
    PAGE_UNMAPPED,
};

struct region {
    size_t start;
    size_t length; /* 0 if there is no region */
    uint64_t base; /* the address that the block had at registration */
    uint32_t rkey;
    struct ibv_mr *mr;
    bool is_lost[BLOCK_PAGES];
};

struct block {
    int owner;
    enum block_kind kind;
    size_t size;
    bool is_whole;     /* still one mapping, as it was made */
    bool is_displaced; /* shared, and no longer at the address that its regions have */
    uint8_t pages[BLOCK_PAGES];
    struct region regions[BLOCK_REGIONS];
    uint8_t *mapping;     /* what is registered */
    struct buffer memory; /* the same, or a second mapping of shared memory */
};

static inline bool is_mine(const struct block *block)
{
    return block->owner == rank;
}

/* From 1 to `most`, with each order of magnitude about as likely. */
size_t draw_size(uint64_t *random, size_t most);

void make_block(struct block *block, int owner, uint64_t *random);
void retire_block(struct block *block, uint64_t *random);
/* Ends the region if there is one, and perhaps makes another. The process does not wait. */
void renew_region(struct block *block, struct region *region, uint64_t *random);
/* Protects, unprotects, replaces, unmaps or moves some pages, or reallocates the block. */
void change_block(struct block *block, uint64_t *random);
/* Tells the other process of the regions. Both wait for each other. */
void share_regions(struct block *block);

bool reaches(const struct block *block, const struct region *region, size_t start, size_t length);
/* A request failed, and may have stored in what its key reaches of the range. */
void accept_reachable(struct block *block, const struct region *region, size_t start,
                      size_t length);
/* Checks all that is readable. */
void verify_block(const struct block *block);
