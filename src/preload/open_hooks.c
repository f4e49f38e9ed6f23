/* The calls of libc that open a file, for the paths of vfs.h. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/sys.h"
#include "preload/hook.h"
#include "preload/vfs.h"

/* `fd` is what the real call returned. */
static int after_open(int fd, int folder_fd, const char *path, int flags)
{
    struct ar_vfs_entry entry;

    if (ar_likely(!ar_vfs_find(folder_fd, path, fd < 0 ? errno : 0, &entry)))
        return fd;
    if (!entry.node)
        return (int)syscall(SYS_openat, AT_FDCWD, entry.path, flags & ~O_CREAT, 0);
    /* A real file wins, unless ours is a character device. */
    if (fd >= 0 && !entry.node->open)
        return fd;
    ar_sys_close(fd);
    return ar_vfs_open(&entry, flags);
}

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
    return after_open(AR_NEXT(open)(path, flags, mode), AT_FDCWD, path, flags);
}
AR_HOOK_ALIAS(open64, open);

AR_HOOK(int, openat, int folder_fd, const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    const mode_t mode = mode_argument(flags, rest);
    va_end(rest);
    return after_open(AR_NEXT(openat)(folder_fd, path, flags, mode), folder_fd, path, flags);
}
AR_HOOK_ALIAS(openat64, openat);

AR_HOOK(FILE *, fopen, const char *path, const char *mode)
{
    FILE *file = AR_NEXT(fopen)(path, mode);
    struct ar_vfs_entry entry;

    if (file || !ar_vfs_find(AT_FDCWD, path, errno, &entry))
        return file;

    const int access = mode[0] == 'r' && !strchr(mode, '+') ? O_RDONLY : O_RDWR;
    const int fd = ar_vfs_open(&entry, access | (strchr(mode, 'e') ? O_CLOEXEC : 0));
    if (fd >= 0 && !(file = fdopen(fd, mode)))
        ar_sys_close(fd);
    return file;
}
AR_HOOK_ALIAS(fopen64, fopen);

/* clang-format off */
/* What _FORTIFY_SOURCE turns some calls into. */
AR_HOOK_AFTER(int, __open_2, (const char *path, int flags), (path, flags),
              after_open, AT_FDCWD, path, flags)
AR_HOOK_ALIAS(__open64_2, __open_2);
AR_HOOK_AFTER(int, __openat_2, (int folder_fd, const char *path, int flags),
              (folder_fd, path, flags), after_open, folder_fd, path, flags)
AR_HOOK_ALIAS(__openat64_2, __openat_2);
/* clang-format on */
