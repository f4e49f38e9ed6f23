/* Aligned memory. */
#pragma once

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"

/*
 * Memory that starts at a cache line, for free(). Not from aligned_alloc, which UCX leaves out when
 * it replaces the allocator.
 */
static inline void *ar_allocate_aligned(size_t size)
{
    void *memory = NULL;

    if (posix_memalign(&memory, AR_CACHE_LINE, size))
        errno = ENOMEM;
    return memory;
}

/* Zeroed memory in cache lines of its own, so that two threads' objects share none. */
static inline void *ar_allocate_object(size_t size)
{
    size = ar_align_up(size, AR_CACHE_LINE);
    void *memory = ar_allocate_aligned(size);

    return memory ? memset(memory, 0, size) : NULL;
}
