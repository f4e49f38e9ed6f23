/*
 * The calls of libc that free memory. They only pass the call on, unless --strict looks for keys
 * that outlive their memory. Allocators call them while they start up, so this file is never
 * instrumented.
 */
#include <malloc.h>

#include "core/memory/backing.h"
#include "preload/runtime/hook.h"
#include "preload/runtime/start.h"
#include "probe/strict/freed.h"

/* Only declared, for its type. */
size_t hook_malloc_usable_size(void *block);

/* Its size, or 0 unless it may hold a region. */
static size_t size_if_watched(void *block)
{
    const size_t size =
        block && ar_process.region_index.count ? AR_NEXT(malloc_usable_size)(block) : 0;

    return ar_strict_may_hold_region((uintptr_t)block, size) ? size : 0;
}

AR_HOOK(void, free, void *block)
{
    const size_t size =
        ar_unlikely(ar_load_relaxed(&ar_preload_watches_heap)) ? size_if_watched(block) : 0;

    if (ar_likely(!size))
        return AR_NEXT(free)(block);

    const uint64_t serial = ar_backing_serial();
    AR_NEXT(free)(block);
    ar_strict_note_freed((uintptr_t)block, size, serial);
}

AR_HOOK(void *, realloc, void *block, size_t new_size)
{
    const size_t size =
        ar_unlikely(ar_load_relaxed(&ar_preload_watches_heap)) ? size_if_watched(block) : 0;

    if (ar_likely(!size))
        return AR_NEXT(realloc)(block, new_size);

    const uint64_t serial = ar_backing_serial();
    void *moved = AR_NEXT(realloc)(block, new_size);
    if (moved != block && (moved || !new_size))
        ar_strict_note_freed((uintptr_t)block, size, serial);
    return moved;
}

AR_HOOK(int, mallopt, int parameter, int value)
{
    if (parameter == M_TRIM_THRESHOLD && (value < 0 || value == INT32_MAX))
        ar_strict_note_heap_is_kept();
    return AR_NEXT(mallopt)(parameter, value);
}
