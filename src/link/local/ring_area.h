/*
 * The memory of ring pairs. A peer that has many gets them several to a memfd, an area, which saves
 * descriptors in flight, and mappings: every walk of /proc/self/maps pays for those. Each slot of
 * an area is used once.
 */
#pragma once

#include "link/local/ring_pair.h"

struct ar_ring_area {
    char *memory;
    uint32_t slots;
    uint32_t used; /* by the side that made it */
    _Atomic uint32_t references;
};

/* Each gives one reference, or NULL and errno. This one sets `fd`, for ar_peer_close_memfd(). */
struct ar_ring_area *ar_ring_area_create(const struct ar_peer *peer, uint32_t slots, int *fd);
struct ar_ring_area *ar_ring_area_map(int fd, uint32_t slots);
/* Takes NULL too. */
void ar_ring_area_release(struct ar_ring_area *area);

struct ar_ring_pair_memory *ar_ring_area_slot(const struct ar_ring_area *area, uint32_t slot);
/* This side is done with the slot. The second to say so frees its pages. */
void ar_ring_area_leave(const struct ar_ring_area *area, struct ar_ring_pair_memory *memory);
