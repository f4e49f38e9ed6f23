#include "link/roce/scratch.h"

#include <stdlib.h>

#include "base/allocate.h"

enum {
    SHELVES = 32,
    /* A send takes an outbox and a datagram's buffer. What a burst of hand-overs needs is freed. */
    BUFFERS_PER_SHELF = 2,
};

/* Each thread uses one shelf, so that it usually gets back a buffer that is in its own cache. */
static struct shelf {
    _Alignas(AR_CACHE_LINE) void *_Atomic buffers[BUFFERS_PER_SHELF];
} shelves[SHELVES];

static struct shelf *own_shelf(void)
{
    static _Atomic uint32_t threads;
    static AR_THREAD_LOCAL struct shelf *own;

    if (ar_unlikely(!own))
        own = &shelves[threads++ % SHELVES];
    return own;
}

void *ar_scratch_take(void)
{
    struct shelf *shelf = own_shelf();

    for (size_t i = 0; i < BUFFERS_PER_SHELF; i++) {
        void *buffer = ar_load_relaxed(&shelf->buffers[i]);
        if (buffer && (buffer = atomic_exchange(&shelf->buffers[i], NULL)))
            return buffer;
    }
    return ar_allocate_aligned(AR_SCRATCH_BYTES);
}

void ar_scratch_return(void *buffer)
{
    struct shelf *shelf = own_shelf();

    for (size_t i = 0; buffer && i < BUFFERS_PER_SHELF; i++)
        buffer = atomic_exchange(&shelf->buffers[i], buffer);
    free(buffer);
}
