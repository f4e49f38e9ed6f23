#include "core/memory/queue_memory.h"

#include <stdlib.h>

#include "base/allocate.h"
#include "base/shortage.h"

/* For the program's allocator. The upper 32 bits name the driver: 0, RDMA_DRIVER_UNKNOWN. */
static uint64_t resource_type(enum ar_kind kind)
{
    return (uint64_t)kind + 1;
}

int ar_queue_memory_alloc(struct ar_queue_memory *memory, struct ar_pd *pd, enum ar_kind kind,
                          size_t size)
{
    size = ar_align_up(ar_max(size, 1), AR_CACHE_LINE);
    *memory = (struct ar_queue_memory){IBV_ALLOCATOR_USE_DEFAULT, pd, kind};
    if (pd && pd->parent.alloc)
        memory->data = pd->parent.alloc(&pd->ibv, pd->parent.pd_context, size, AR_CACHE_LINE,
                                        resource_type(kind));
    if (memory->data == IBV_ALLOCATOR_USE_DEFAULT)
        *memory = (struct ar_queue_memory){ar_allocate_aligned(size), NULL, kind};
    return memory->data ? 0 : ar_refuse_for(ENOMEM, "cannot allocate %zu bytes for a queue", size);
}

void ar_queue_memory_free(const struct ar_queue_memory *memory)
{
    struct ar_pd *pd = memory->allocator;

    if (pd && memory->data)
        pd->parent.free(&pd->ibv, pd->parent.pd_context, memory->data, resource_type(memory->kind));
    else
        free(memory->data);
}
