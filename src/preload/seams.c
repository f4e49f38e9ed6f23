#include "preload/seams.h"

#include <errno.h>
#include <string.h>

#include "base/maps.h"
#include "base/sys.h"
#include "core/memory/adopt.h"

enum {
    MAX_PIECES = 256,
};

struct pieces {
    uintptr_t end;
    int protection;
    size_t count;
    uintptr_t bounds[MAX_PIECES + 1];
};

static bool add_piece(const struct ar_mapping *mapping, void *argument)
{
    struct pieces *pieces = argument;
    const uintptr_t next = pieces->bounds[pieces->count];

    if (mapping->start > next || mapping->shared ||
        (mapping->inode && !strstr(mapping->name, AR_ADOPTED_NAME)) ||
        (pieces->count && mapping->protection != pieces->protection))
        return false;
    pieces->protection = mapping->protection;
    pieces->bounds[++pieces->count] = ar_min(mapping->end, pieces->end);
    return mapping->end < pieces->end && pieces->count < MAX_PIECES;
}

static bool move(uintptr_t from, size_t length, char *to)
{
    return syscall(SYS_mremap, from, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, to) != -1;
}

void *ar_remap_across_seams(char *old, size_t old_length, size_t length, int flags, void *target)
{
    struct pieces pieces = {.end = (uintptr_t)old + old_length, .bounds = {(uintptr_t)old}};
    const uintptr_t *bounds = pieces.bounds;

    ar_maps_walk_from(bounds[0], add_piece, &pieces);
    if (pieces.count < 2 || bounds[pieces.count] < pieces.end || length < old_length ||
        (flags & MREMAP_DONTUNMAP)) {
        errno = EFAULT;
        return MAP_FAILED;
    }
    if (!flags) {
        const uintptr_t last = bounds[pieces.count - 1];
        const size_t last_length = pieces.end - last;

        return syscall(SYS_mremap, last, last_length, last_length + length - old_length, 0) == -1
                   ? MAP_FAILED
                   : old;
    }
    char *place =
        ar_sys_mmap(target, length, pieces.protection,
                    MAP_PRIVATE | MAP_ANONYMOUS | (flags & MREMAP_FIXED ? MAP_FIXED : 0), -1, 0);
    size_t moved = 0;
    if (place == MAP_FAILED)
        return place;
    while (moved < pieces.count && move(bounds[moved], bounds[moved + 1] - bounds[moved],
                                        place + (bounds[moved] - bounds[0])))
        moved++;
    if (moved == pieces.count)
        return place;
    while (moved--)
        move((uintptr_t)place + (bounds[moved] - bounds[0]), bounds[moved + 1] - bounds[moved],
             (char *)bounds[moved]);
    syscall(SYS_munmap, place, length);
    errno = ENOMEM;
    return MAP_FAILED;
}
