#pragma once

#include <errno.h>
#include <stdlib.h>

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
