/*
 * The pages behind each region, for when the program changes its mappings under a key. An adapter
 * would keep the old pages pinned. A region in shared memory does too, through a second mapping.
 * Any other loses the pages concerned: a request that names one fails, and the rest still works.
 * Either way the key gets AR_KEY_REMAPPED, and from then on each access asks ar_backing_locate().
 */
#pragma once

#include "core/device/device.h"

/* Changes under the index's lock and the key lock together. */
struct ar_backing {
    struct ar_interval pages;
    uint64_t serial; /* 0 if the region is not watched */
    struct ar_device *device;
    uint32_t key;
    bool remapped;
    bool is_private;        /* known to have a page that cannot be pinned */
    struct ar_interval pin; /* the second mapping; empty if there is none */
    uint64_t *lost;         /* a bit for each page */
    uint64_t lost_inline;
};

/* Allocates the bitmap of lost pages, since the hooks cannot. Returns 0 or ENOMEM. */
int ar_backing_prepare(struct ar_backing *backing, uintptr_t va, uint64_t length);
/* Takes over `prepared`. */
void ar_backing_watch(struct ar_backing *backing, const struct ar_backing *prepared,
                      struct ar_device *device, uint32_t key);
/* Once nothing uses the key any more. Also for one that was only prepared, or is all zeros. */
void ar_backing_release(struct ar_backing *backing);

/* Turns an address of the program's into the one that reaches those pages. 0 if any is lost. */
uint64_t ar_backing_locate(struct ar_device *device, uint32_t key, uint64_t va, uint64_t length);

/*
 * For the hooks, on any thread, also inside an engine or an allocator. They keep errno.
 */

/* Before the range is unmapped or protected: pins the regions in it that are shared. */
void ar_backing_pin(uintptr_t start, size_t length);

/*
 * Before the range is unmapped. The program does not know of our second mappings, so one may lie
 * there. Its region then loses all its pages.
 */
void ar_backing_unpin(uintptr_t start, size_t length);

/* Visits the regions up to `serial` that have a page in the range, under the key lock. */
void ar_backing_visit(uintptr_t start, size_t length, uint64_t serial,
                      void (*visit)(struct ar_backing *backing, void *argument), void *argument);

/* The serial number of the newest region, for ar_backing_lose(). */
uint64_t ar_backing_serial(void);

/*
 * Marks the range lost in the unpinned regions up to `serial`. Once it returns, no copy touches the
 * range through them. True if any lost a page.
 */
bool ar_backing_lose(uintptr_t start, size_t length, uint64_t serial);
