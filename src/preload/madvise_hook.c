/* madvise: discarded pages must read as zero, which adopted (shared) pages would not. */
#include <errno.h>
#include <sys/mman.h>

#include "core/memory/adopt.h"
#include "preload/runtime/hook.h"

#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif

AR_HOOK(int, madvise, void *address, size_t length, int advice)
{
    if (advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED || advice == MADV_FREE ||
        advice == MADV_REMOVE || advice == MADV_WIPEONFORK)
        ar_adopt_undo_range((uintptr_t)address, length);
    const int result = AR_NEXT(madvise)(address, length, advice);

    if (!result && (advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED) &&
        ar_process.adoption_left_bytes)
        ar_adopt_discard((uintptr_t)address, length);
    /* Only anonymous memory takes this advice, and pages that were adopted may not be that now. */
    if (result && advice == MADV_FREE && errno == EINVAL &&
        ar_adopt_discard((uintptr_t)address, length))
        return AR_NEXT(madvise)(address, length, advice);
    return result;
}
