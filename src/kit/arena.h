/*
 * A source of registered regions. All of them are pieces of one memfd, which stays open so that a
 * software device can map them into a peer. A forked child gets neither. Not thread-safe.
 */
#pragma once

#include <anyrdma/pool.h>

#include "base/list.h"
#include "base/numa.h"
#include "kit/common.h"

struct ar_arena {
    struct ibv_pd *pd;
    uint32_t access; /* besides IBV_ACCESS_LOCAL_WRITE */
    bool shareable;
    int fd;        /* starts as -1 */
    uint64_t end;  /* of the file; offsets are never reused */
    int numa_node; /* -1 for any */
    bool numa_strict;
};

struct ar_region {
    struct ar_list node; /* for its owner */
    uint8_t *data;
    size_t size;
    struct ibv_mr *mr;
};

void ar_arena_finish(struct ar_arena *arena);

/* Maps and registers at least `size` bytes, in whole pages. */
int ar_arena_allocate(struct ar_arena *arena, size_t size, struct ar_region **region);
void ar_region_free(struct ar_region *region);

/* -1 if the device has none. */
int ar_device_numa_node(const struct ibv_device *device);
