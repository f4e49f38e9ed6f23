/* The calls of libc that open a file, for the paths of vfs.h. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/sys.h"
#include "preload/runtime/hook.h"
#include "preload/sysfs/vfs.h"
#include "preload/sysfs/vfs_files.h"

static int lookup_flags(int flags)
{
    const bool is_exclusive = (flags & O_CREAT) && (flags & O_EXCL);

    return (flags & O_NOFOLLOW) || is_exclusive ? AT_SYMLINK_NOFOLLOW : 0;
}

static int open_entry(const struct ar_vfs_entry *entry, int flags, mode_t mode)
{
    return entry->is_real ? (int)syscall(SYS_openat, AT_FDCWD, entry->path, flags, mode)
                          : ar_vfs_open(entry, flags);
}

/* `fd` is what the real call returned. */
static int after_open(int fd, int folder_fd, const char *path, int flags, mode_t mode,
                      struct ar_vfs_entry *entry)
{
    if (ar_likely(!ar_vfs_find(folder_fd, path, fd < 0 ? errno : 0, lookup_flags(flags), entry)))
        return fd;
    ar_sys_close(fd);
    return open_entry(entry, flags, mode);
}

static bool may_change(int flags)
{
    return flags & (O_ACCMODE | O_CREAT | O_TRUNC);
}

/* The body of a hook that has a `path` and `flags`. */
#define OPEN(real_call, folder_fd, mode)                                                       \
    struct ar_vfs_entry entry;                                                                 \
    if (may_change(flags) && ar_vfs_find_before(folder_fd, path, lookup_flags(flags), &entry)) \
        return open_entry(&entry, flags, mode);                                                \
    return after_open(real_call, folder_fd, path, flags, mode, &entry)

static mode_t mode_argument(int flags, va_list rest)
{
    return (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

AR_HOOK(int, open, const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    const mode_t mode = mode_argument(flags, rest);
    va_end(rest);
    OPEN(AR_NEXT(open)(path, flags, mode), AT_FDCWD, mode);
}
AR_HOOK_ALIAS(open64, open);

AR_HOOK(int, openat, int folder_fd, const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    const mode_t mode = mode_argument(flags, rest);
    va_end(rest);
    OPEN(AR_NEXT(openat)(folder_fd, path, flags, mode), folder_fd, mode);
}
AR_HOOK_ALIAS(openat64, openat);

/* What _FORTIFY_SOURCE turns some calls into. */
AR_HOOK(int, __open_2, const char *path, int flags)
{
    OPEN(AR_NEXT(__open_2)(path, flags), AT_FDCWD, 0);
}
AR_HOOK_ALIAS(__open64_2, __open_2);

AR_HOOK(int, __openat_2, int folder_fd, const char *path, int flags)
{
    OPEN(AR_NEXT(__openat_2)(folder_fd, path, flags), folder_fd, 0);
}
AR_HOOK_ALIAS(__openat64_2, __openat_2);

static bool only_reads(const char *mode)
{
    return mode[0] == 'r' && !strchr(mode, '+');
}

AR_HOOK(FILE *, fdopen, int fd, const char *mode)
{
    return ar_vfs_was_opened && ar_vfs_id_of(fd) && only_reads(mode) ? ar_vfs_open_stream(fd)
                                                                     : AR_NEXT(fdopen)(fd, mode);
}

AR_HOOK(FILE *, fopen, const char *path, const char *mode)
{
    struct ar_vfs_entry entry;
    FILE *file = NULL;

    if (only_reads(mode) || !ar_vfs_find_before(AT_FDCWD, path, 0, &entry)) {
        file = AR_NEXT(fopen)(path, mode);
        if (!ar_vfs_find(AT_FDCWD, path, file ? 0 : errno, 0, &entry))
            return file;
    }
    if (file)
        fclose(file);
    if (entry.is_real)
        return AR_NEXT(fopen)(entry.path, mode);

    const int access = only_reads(mode) ? O_RDONLY : O_RDWR;
    const int fd = ar_vfs_open(&entry, access | (strchr(mode, 'e') ? O_CLOEXEC : 0));
    file = fd < 0 ? NULL : hook_fdopen(fd, mode);
    if (!file)
        ar_sys_close(fd);
    return file;
}
AR_HOOK_ALIAS(fopen64, fopen);
