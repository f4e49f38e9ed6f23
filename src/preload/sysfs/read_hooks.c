/*
 * The calls of libc that read, for the open files of vfs_files.h: as in sysfs, each read from the
 * start makes the text afresh. Any other descriptor costs the test of a bit, and one fstat for a
 * read from its start.
 */
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/sys.h"
#include "preload/runtime/hook.h"
#include "preload/sysfs/vfs_files.h"

/* Apart, so that a read of another file needs no room for the text on a signal's small stack. */
AR_COLD static bool refresh_own(int fd)
{
    struct ar_vfs_text text;

    return ar_vfs_refresh(fd, &text);
}

static bool refresh(int fd)
{
    return !ar_vfs_id_of(fd) || refresh_own(fd);
}

/* False, with errno, if the read must fail. */
static bool before_read(int fd)
{
    if (ar_likely(!ar_vfs_is_marked(fd)))
        return true;
    if (!refresh(fd))
        return false;
    ar_vfs_mark(fd, false);
    return true;
}

static bool may_be_start(off_t offset)
{
    return offset == 0 && ar_load_relaxed(&ar_vfs_was_opened);
}

AR_HOOK(ssize_t, read, int fd, void *buffer, size_t size)
{
    return before_read(fd) ? AR_NEXT(read)(fd, buffer, size) : -1;
}

AR_HOOK(ssize_t, __read_chk, int fd, void *buffer, size_t size, size_t room)
{
    return before_read(fd) ? AR_NEXT(__read_chk)(fd, buffer, size, room) : -1;
}

AR_HOOK(ssize_t, readv, int fd, const struct iovec *parts, int count)
{
    return before_read(fd) ? AR_NEXT(readv)(fd, parts, count) : -1;
}

AR_HOOK(ssize_t, preadv, int fd, const struct iovec *parts, int count, off_t offset)
{
    return !may_be_start(offset) || refresh(fd) ? AR_NEXT(preadv)(fd, parts, count, offset) : -1;
}
AR_HOOK_ALIAS(preadv64, preadv);

AR_HOOK(ssize_t, preadv2, int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    const bool may_read = offset == -1 ? before_read(fd) : !may_be_start(offset) || refresh(fd);

    return may_read ? AR_NEXT(preadv2)(fd, parts, count, offset, flags) : -1;
}
AR_HOOK_ALIAS(preadv64v2, preadv2);

/* Threads may share a descriptor for pread, and another may be rewriting the memfd just now. */
AR_COLD static ssize_t read_own_text(int fd, void *buffer, size_t size)
{
    struct ar_vfs_text text;

    if (!ar_vfs_refresh(fd, &text) || syscall(SYS_pread64, fd, buffer, size, 0L) < 0)
        return -1;
    memcpy(buffer, text.text, ar_min(size, text.length));
    return (ssize_t)ar_min(size, text.length);
}

AR_HOOK(ssize_t, pread, int fd, void *buffer, size_t size, off_t offset)
{
    return may_be_start(offset) && ar_vfs_id_of(fd) ? read_own_text(fd, buffer, size)
                                                    : AR_NEXT(pread)(fd, buffer, size, offset);
}
AR_HOOK_ALIAS(pread64, pread);

AR_HOOK(ssize_t, __pread_chk, int fd, void *buffer, size_t size, off_t offset, size_t room)
{
    return size <= room ? hook_pread(fd, buffer, size, offset)
                        : AR_NEXT(__pread_chk)(fd, buffer, size, offset, room);
}
AR_HOOK_ALIAS(__pread64_chk, __pread_chk);

/* This also finds a copy that dup has made. */
AR_HOOK(off_t, lseek, int fd, off_t offset, int whence)
{
    const off_t place = AR_NEXT(lseek)(fd, offset, whence);

    if (place > 0 ? ar_vfs_is_marked(fd) : may_be_start(place))
        ar_vfs_mark(fd, place == 0);
    return place;
}
AR_HOOK_ALIAS(lseek64, lseek);
