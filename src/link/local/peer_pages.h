/* Mapping the whole pages of a peer's region, piece by piece as the owner grants them. */
#pragma once

#include "core/memory/share.h"

struct ar_pages {
    char *local;
    uint64_t va;
    uint64_t length; /* 0 if nothing is mapped */
};

/* Set `wanted.va`, `wanted.length` and `writable`; zero the rest. */
struct ar_peer_pages {
    struct ar_pages wanted;
    uint64_t mapped; /* bytes of it, from the start */
    bool writable;
    char *area; /* the address space that is ours to unmap */
    size_t area_bytes;
};

/* Maps the next piece. False if it cannot be mapped, or is not the next. */
bool ar_peer_pages_add(struct ar_peer_pages *pages, const struct ar_piece *piece, int fd,
                       bool populates);

void ar_peer_pages_unmap(struct ar_peer_pages *pages);
