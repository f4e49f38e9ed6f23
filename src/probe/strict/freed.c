#include "probe/strict/freed.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/sys.h"
#include "core/memory/region.h"
#include "probe/stack/symbols.h"
#include "probe/strict/findings.h"

enum {
    GRANULE_BITS = 9,
    GRANULES = 1 << 20,
    MOST_GRANULES_ASKED = 256, /* a larger block is always looked up */
};

/* A region's `layer_state`. Under the key lock. */
struct fate {
    bool is_freed;
    bool was_unmapped;
    bool is_settled; /* it was reported, or found harmless */
    struct ar_stack *freed_at;
};

/* A bit for each granule, modulo their number, in which a region has ever begun. */
static _Atomic uint64_t starts[GRANULES / 64];
static _Atomic bool is_heap_kept;
static _Atomic bool was_any_freed;

/* Not with msync, which Valgrind takes for a use of every byte of the pages. */
bool ar_strict_is_mapped(uintptr_t start, uint64_t length)
{
    unsigned char pages[1024];
    const size_t step = sizeof(pages) * ar_page_size();
    const uintptr_t end = start + length;
    const int saved_errno = errno;
    bool is_mapped = true;

    for (uintptr_t at = ar_align_down(start, ar_page_size()); is_mapped && at < end; at += step)
        is_mapped = !syscall(SYS_mincore, at, ar_min(end - at, step), pages) || errno != ENOMEM;
    errno = saved_errno;
    return is_mapped;
}

void ar_strict_note_region(struct ibv_mr *ibv)
{
    struct ar_mr *mr = ar_container_of(ibv, struct ar_mr, ibv);
    const uint64_t granule = (mr->mkey.va >> GRANULE_BITS) % GRANULES;
    struct fate *fate = mr->object.layer_state ?: calloc(1, sizeof(*fate));

    starts[granule / 64] |= UINT64_C(1) << granule % 64;
    ar_keys_lock();
    if (fate)
        *fate = (struct fate){0};
    mr->object.layer_state = fate;
    ar_keys_unlock();
}

bool ar_strict_may_hold_region(uintptr_t block, size_t size)
{
    const uint64_t last = (block + size - 1) >> GRANULE_BITS;

    if (!size || size >> GRANULE_BITS >= MOST_GRANULES_ASKED)
        return size;
    for (uint64_t granule = block >> GRANULE_BITS; granule <= last; granule++)
        if (ar_load_relaxed(&starts[granule % GRANULES / 64]) >> granule % 64 & 1)
            return true;
    return false;
}

void ar_strict_note_heap_is_kept(void)
{
    is_heap_kept = true;
}

struct freeing {
    uintptr_t block;
    size_t size;
    bool has_region;
    struct ar_stack *stack; /* once there is known to be one */
    bool marks;
};

/* A region that is larger than the block is an allocator's arena, and goes on being used. */
static void visit_region(struct ar_backing *backing, void *argument)
{
    struct freeing *freeing = argument;
    const struct ar_mr *mr = ar_container_of(backing, struct ar_mr, backing);
    struct fate *fate = mr->object.layer_state;
    const bool is_within =
        ar_range_within(mr->mkey.va, mr->mkey.length, freeing->block, freeing->size);
    const uintptr_t first_page = ar_align_down(freeing->block, ar_page_size());
    const uintptr_t end_page = ar_align_up(freeing->block + freeing->size, ar_page_size());

    if (!fate || !ar_range_within(mr->mkey.va, mr->mkey.length, first_page, end_page - first_page))
        return;

    const bool was_unmapped = !ar_strict_is_mapped(mr->mkey.va, mr->mkey.length);
    if ((!is_within && !was_unmapped) || (fate->is_freed && (fate->was_unmapped || !was_unmapped)))
        return;
    freeing->has_region = true;
    if (!freeing->marks)
        return;
    *fate = (struct fate){true, was_unmapped, false, freeing->stack};
    ar_key_change_flags(backing->device, backing->key, 0, AR_KEY_WATCHED);
}

void ar_strict_note_freed(uintptr_t block, size_t size, uint64_t serial)
{
    struct freeing freeing = {.block = block, .size = size};

    ar_backing_visit(block, size, serial, visit_region, &freeing);
    if (!freeing.has_region)
        return;
    /* Not during a visit, where nothing may be allocated. */
    freeing.stack = ar_stack_here();
    freeing.marks = true;
    was_any_freed = true;
    ar_backing_visit(block, size, serial, visit_region, &freeing);
}

/* These keep a key for as long as its pages stay, which they watch for themselves. */
static bool is_of_registration_cache(const struct ar_stack *origin)
{
    static const char *const caches[] = {"libucs.", "libfabric.", "libopen-pal.", "libmpi", "mca_"};

    for (uint32_t i = 0; origin && i < origin->depth; i++) {
        const char *file = basename(ar_symbols_locate(origin->frames[i]).file);

        for (size_t cache = 0; cache < ar_countof(caches); cache++)
            if (strncmp(file, caches[cache], strlen(caches[cache])) == 0)
                return true;
    }
    return is_heap_kept;
}

/* Under the key lock. NULL unless the key's region was freed, and that has not been looked at. */
static const struct ar_mr *find_unsettled(struct ar_device *device, uint32_t key)
{
    const struct ar_mr *mr = ar_region_of_key(device, key);
    const struct fate *fate = mr ? mr->object.layer_state : NULL;

    return fate && fate->is_freed && !fate->is_settled ? mr : NULL;
}

bool ar_strict_is_key_freed(struct ar_device *device, uint32_t key)
{
    if (!was_any_freed)
        return false;
    ar_keys_lock();
    const bool is_freed = find_unsettled(device, key);
    ar_keys_unlock();
    return is_freed;
}

void ar_strict_check_key(struct ar_device *device, uint32_t key, const char *user,
                         struct ar_stack *stack)
{
    if (!was_any_freed)
        return;
    ar_keys_lock();
    const struct ar_mr *mr = find_unsettled(device, key);
    if (!mr) {
        ar_keys_unlock();
        return;
    }

    struct fate *own = mr->object.layer_state;
    own->is_settled = true;

    const struct fate fate = *own;
    const struct ar_mkey mkey = mr->mkey;
    struct ar_stack *origin = mr->object.origin;
    ar_keys_unlock();
    if (fate.was_unmapped || !is_of_registration_cache(origin))
        ar_strict_report(AR_CHECK_FREED,
                         (struct ar_trace){stack,
                                           {{"they were freed at", fate.freed_at},
                                            {"they were registered at", origin}}},
                         "%s uses key %#x, whose %" PRIu64 " bytes at %#" PRIx64
                         " were freed while registered; %s",
                         user, key, mkey.length, mkey.va,
                         fate.was_unmapped
                             ? "an adapter uses the old pages, not those that are there now"
                             : "they may belong to something else by now");
}
