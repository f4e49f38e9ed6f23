/*
 * Adoption: private pages of a region are copied into a memfd that is then mapped over them, so
 * that peers can map them too. docs/zerocopy.md gives the conditions and what stays observable.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define AR_ADOPTED_NAME "anyrdma-region"

/* Pages of this process that a peer may map: `length` bytes of `fd` from `offset`. */
struct ar_share {
    int fd;
    bool borrowed;  /* `fd` is the program's own; otherwise the caller closes it */
    uint64_t inode; /* shows whether a borrowed descriptor still is what it was */
    uint64_t offset;
    uintptr_t host;
    uint64_t length;
};

/* Adopts the whole pages of a region that is being registered, if that is safe. */
bool ar_adopt(uint32_t key, uintptr_t host, size_t length);

/* Finds the memfd of an adopted region. */
bool ar_adopt_find(uint32_t key, struct ar_share *share);

/*
 * Makes the region's pages private again, if it was adopted, and says whether it was.
 * `deregistered` promises that no thread of the device uses the key any more.
 */
bool ar_adopt_undo(uint32_t key, bool deregistered);

/* To be called before the program discards pages with madvise. Cheap when nothing is adopted. */
void ar_adopt_undo_range(uintptr_t host, size_t length);

/* Whether a discarded page that was adopted once could show anything but zeros. */
bool ar_adopt_left_bytes(void);

/* Maps new anonymous pages wherever the range still maps an undone adoption's file. True if any. */
bool ar_adopt_discard(uintptr_t host, size_t length);
