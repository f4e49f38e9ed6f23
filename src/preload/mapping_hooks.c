/*
 * The calls of libc that change the address space. They keep a key from reaching a mapping that was
 * made after its region (core/memory/backing.h), and note shared mappings (shared_files.h).
 *
 * Each passes the call on through libc, since registration caches watch it there. Sanitizers and
 * allocators call these hooks while they start up, so this file is never instrumented.
 */
#include <errno.h>
#include <stdarg.h>
#include <sys/shm.h>

#include "base/maps.h"
#include "base/sys.h"
#include "core/memory/adopt.h"
#include "core/memory/backing.h"
#include "preload/runtime/hook.h"
#include "preload/runtime/shared_files.h"
#include "preload/seams.h"

#define ALL_REGIONS UINT64_MAX

static bool is_idle(void)
{
    return !ar_process.region_index.count && !ar_process.has_adopted && !ar_shared_file_count;
}

/* A call with any other range fails, and must change nothing. */
static bool is_valid(const void *address, size_t length)
{
    return (uintptr_t)address % ar_page_size() == 0 && length && length <= INTPTR_MAX / 2;
}

static void before_unmapping(uintptr_t start, size_t length)
{
    ar_adopt_undo_range(start, length);
    ar_backing_pin(start, length);
    ar_backing_unpin(start, length);
    ar_backing_lose(start, length, ALL_REGIONS);
    ar_shared_files_unmapped(start, length);
}

/*
 * glibc's free() unmaps without a hook, so a new mapping may land on a registered range. A trial
 * mapping finds the address that the kernel will choose, and the regions there lose it first.
 */
static void clear_landing(void *hint, size_t length, int flags)
{
    const int saved_errno = errno;
    void *place =
        ar_process.region_index.count
            ? ar_sys_mmap(hint, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0)
            : MAP_FAILED;

    if (place != MAP_FAILED) {
        ar_backing_lose((uintptr_t)place, length, ALL_REGIONS);
        syscall(SYS_munmap, place, length);
    }
    errno = saved_errno;
}

AR_HOOK(int, munmap, void *address, size_t length)
{
    if (!is_idle() && is_valid(address, length))
        before_unmapping((uintptr_t)address, length);
    return AR_NEXT(munmap)(address, length);
}

AR_HOOK(int, mprotect, void *address, size_t length, int protection)
{
    if (ar_process.region_index.count && (~protection & (PROT_READ | PROT_WRITE)) &&
        is_valid(address, length))
        ar_backing_pin((uintptr_t)address, length);
    return AR_NEXT(mprotect)(address, length, protection);
}

struct request {
    void *address;
    size_t length;
    int protection;
    int flags;
    int fd;
    off_t offset;
};

AR_EXPORT void *hook_mmap(void *address, size_t length, int protection, int flags, int fd,
                          off_t offset) __asm__("mmap");

static void *pass_on(const struct request *request)
{
    return AR_NEXT(mmap)(request->address, request->length, request->protection, request->flags,
                         request->fd, request->offset);
}

/* Whether mmap will fail and leave the old mapping, in which case its regions must keep it. */
static bool is_refused(const struct request *request)
{
    const int saved_errno = errno;
    const bool writes = (request->flags & MAP_SHARED) && (request->protection & PROT_WRITE);

    if (!(request->flags & MAP_TYPE) || (size_t)request->offset % ar_page_size())
        return true;
    if (request->flags & MAP_ANONYMOUS)
        return false;
    const int mode = fcntl(request->fd, F_GETFL);
    errno = saved_errno;
    return mode < 0 || (mode & O_PATH) || (mode & O_ACCMODE) == O_WRONLY ||
           (writes && (mode & O_ACCMODE) == O_RDONLY);
}

static void *map(struct request request)
{
    const bool replaces = (request.flags & MAP_FIXED) && !(request.flags & MAP_FIXED_NOREPLACE);
    const bool outlives = !(request.flags & MAP_ANONYMOUS) && (request.flags & MAP_SHARED);
    const uintptr_t start = (uintptr_t)request.address;

    if (replaces) {
        if (is_valid(request.address, request.length) && !is_refused(&request))
            before_unmapping(start, request.length);
        return pass_on(&request);
    }
    if (outlives)
        clear_landing(request.address, request.length, request.flags & MAP_FIXED_NOREPLACE);
    request.address = pass_on(&request);
    if (request.address == MAP_FAILED)
        return MAP_FAILED;
    ar_shared_files_unmapped((uintptr_t)request.address, request.length);
    if (!ar_backing_lose((uintptr_t)request.address, request.length, ALL_REGIONS) || outlives)
        return request.address;
    /* A write through a stale key may just have dirtied the new pages, so map them again. */
    request.flags = (request.flags & ~MAP_FIXED_NOREPLACE) | MAP_FIXED;
    return pass_on(&request);
}

static void *map_and_keep(struct request request)
{
    void *memory = map(request);

    if (memory != MAP_FAILED)
        ar_shared_file_mapped((uintptr_t)memory, request.length, request.fd);
    return memory;
}

/* The kernel backs shared anonymous memory with just such a file, but gives it no descriptor. */
static void *map_anonymous(struct request request)
{
    const int saved_errno = errno;
    struct request as_file = request;
    void *memory = MAP_FAILED;

    as_file.flags &= ~MAP_ANONYMOUS;
    as_file.fd = request.offset ? -1 : ar_shared_file_create(request.length, request.flags);
    if (as_file.fd >= 0)
        memory = map_and_keep(as_file);
    ar_sys_close(as_file.fd);
    errno = saved_errno;
    return memory == MAP_FAILED ? map(request) : memory;
}

void *hook_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    const struct request request = {address, length, protection, flags, fd, offset};

    if ((flags & MAP_SHARED) && ar_shared_files_wanted())
        return flags & MAP_ANONYMOUS ? map_anonymous(request) : map_and_keep(request);
    return is_idle() ? pass_on(&request) : map(request);
}
AR_HOOK_ALIAS(mmap64, mmap);

static void before_remapping(char *old, size_t old_length, size_t length, int flags, void *target)
{
    const bool may_move =
        (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) || (flags && length > old_length);

    ar_adopt_undo_range((uintptr_t)old, old_length);
    if (length < old_length)
        before_unmapping((uintptr_t)old + length, old_length - length);
    if (may_move)
        ar_backing_pin((uintptr_t)old, old_length);
    if (flags & MREMAP_FIXED)
        before_unmapping((uintptr_t)target, length);
    else if (may_move)
        clear_landing(NULL, length, 0);
    if (length > old_length)
        clear_landing(old + old_length, length - old_length, MAP_FIXED_NOREPLACE);
}

static bool is_valid_remapping(const char *old, size_t old_length, size_t length, int flags,
                               const char *target)
{
    const bool target_is_clear = target + length <= old || old + old_length <= target;

    return is_valid(old, length) && old_length <= INTPTR_MAX / 2 &&
           !(flags & ~(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP)) &&
           (!flags || (flags & MREMAP_MAYMOVE)) &&
           (!(flags & MREMAP_FIXED) || (is_valid(target, length) && target_is_clear));
}

AR_HOOK(void *, mremap, void *old, size_t old_length, size_t length, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    void *target = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(rest, void *) : NULL;
    va_end(rest);

    const size_t old_bytes = ar_align_up(old_length, ar_page_size());
    const size_t bytes = ar_align_up(length, ar_page_size());
    if (is_idle() || !is_valid_remapping(old, old_bytes, bytes, flags, target))
        return AR_NEXT(mremap)(old, old_length, length, flags, target);
    before_remapping(old, old_bytes, bytes, flags, target);

    /* Only the result says if it moved. The serial spares regions registered in the meantime. */
    const uint64_t serial = ar_backing_serial();
    void *moved = AR_NEXT(mremap)(old, old_length, length, flags, target);
    if (moved == MAP_FAILED && errno == EFAULT && ar_process.has_adopted)
        moved = ar_remap_across_seams(old, old_bytes, bytes, flags, target);
    if (moved == MAP_FAILED)
        return moved;
    ar_shared_file_copied((uintptr_t)old, (uintptr_t)moved, bytes);
    if (moved != old) {
        ar_backing_lose((uintptr_t)old, old_bytes, serial);
        ar_backing_lose((uintptr_t)moved, bytes, serial);
        ar_shared_files_unmapped((uintptr_t)old, old_bytes);
    }
    return moved;
}

AR_HOOK(void *, shmat, int id, const void *address, int flags)
{
    const uintptr_t start =
        flags & SHM_RND ? ar_align_down((uintptr_t)address, SHMLBA) : (uintptr_t)address;
    struct shmid_ds segment;

    if (is_idle() || shmctl(id, IPC_STAT, &segment))
        return AR_NEXT(shmat)(id, address, flags);
    if (!start || !(flags & SHM_REMAP))
        clear_landing((void *)start, segment.shm_segsz, start ? MAP_FIXED_NOREPLACE : 0);
    else if (is_valid((void *)start, segment.shm_segsz))
        before_unmapping(start, segment.shm_segsz);

    void *memory = AR_NEXT(shmat)(id, address, flags);
    if (memory != MAP_FAILED)
        ar_backing_lose((uintptr_t)memory, segment.shm_segsz, ALL_REGIONS);
    return memory;
}

struct attachment {
    uintptr_t base;
    uint64_t id;
    bool found;
};

/* As Linux's ksys_shmdt: every mapping of one segment that lies at its offset from the base. */
static bool detach_mapping(const struct ar_mapping *mapping, void *argument)
{
    struct attachment *attachment = argument;

    if (mapping->start - mapping->offset != attachment->base ||
        !ar_is_segment_name(mapping->name) ||
        (attachment->found && mapping->inode != attachment->id))
        return true;
    attachment->found = true;
    attachment->id = mapping->inode;
    before_unmapping(mapping->start, mapping->end - mapping->start);
    return true;
}

AR_HOOK(int, shmdt, const void *address)
{
    const int saved_errno = errno;

    if (ar_process.region_index.count)
        ar_maps_walk_from((uintptr_t)address, detach_mapping,
                          &(struct attachment){.base = (uintptr_t)address});
    errno = saved_errno;
    return AR_NEXT(shmdt)(address);
}
