/* How a peer maps a region that lies in shared memory: one piece for each of our mappings. */
#pragma once

#include "core/memory/keys.h"

/* In a message to the peer. Only the whole pages of a region are shared. */
struct ar_piece {
    uint64_t va;
    uint64_t length;
    uint64_t offset;        /* in the file or the segment */
    uint64_t inode;         /* or the id of a System V segment */
    uint64_t ipc_namespace; /* not 0 for a segment, which needs no descriptor */
};

/*
 * The piece that begins at `va`, and a descriptor for the caller to close, or -1. False if the
 * region has a page from there on that cannot be shared.
 */
bool ar_share_find(struct ar_device *device, const struct ar_mkey *region, uint64_t va,
                   struct ar_piece *piece, int *fd);

/* Identifies this thread's IPC namespace. 0 if /proc does not say. */
uint64_t ar_ipc_namespace(void);
