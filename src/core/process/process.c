#include "core/process/process.h"

#include <stdlib.h>

struct ar_process ar_process;

/* The blocks form a list only so that a leak checker finds them. */
void *ar_process_allocate(size_t size)
{
    void **block = calloc(1, sizeof(*block) + AR_CACHE_LINE + size);

    if (!block)
        return NULL;
    *block = atomic_exchange(&ar_process.allocations, block);
    return (void *)ar_align_up((uintptr_t)(block + 1), AR_CACHE_LINE);
}
