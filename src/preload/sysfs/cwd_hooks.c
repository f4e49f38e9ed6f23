/* The calls of libc that change and name the working folder, for the folders of vfs.h. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"
#include "preload/runtime/hook.h"
#include "preload/sysfs/vfs.h"
#include "preload/sysfs/vfs_cwd.h"
#include "preload/sysfs/vfs_files.h"

static int after_real_change(int result)
{
    if (result == 0)
        ar_vfs_leave();
    return result;
}

AR_HOOK(int, chdir, const char *path)
{
    const int saved_errno = errno;
    struct ar_vfs_entry entry;

    /* Not by the real call, after which a relative path would mean something else. */
    const int error = syscall(SYS_faccessat, AT_FDCWD, path, F_OK) ? errno : 0;
    errno = saved_errno;
    if (!ar_vfs_find(AT_FDCWD, path, error, 0, &entry))
        return after_real_change(AR_NEXT(chdir)(path));
    return entry.is_real ? after_real_change(AR_NEXT(chdir)(entry.path)) : ar_vfs_enter(&entry);
}

AR_HOOK(int, fchdir, int fd)
{
    const int result = after_real_change(AR_NEXT(fchdir)(fd));
    struct ar_vfs_entry entry;

    return result && ar_vfs_find_descriptor(fd, &entry) ? ar_vfs_enter(&entry) : result;
}

AR_HOOK(char *, getcwd, char *buffer, size_t size)
{
    struct ar_vfs_entry entry;

    if (!ar_vfs_find_cwd(&entry) || (buffer && !size))
        return AR_NEXT(getcwd)(buffer, size);

    const size_t needed = strlen(entry.path) + 1;
    if (size && size < needed) {
        errno = ERANGE;
        return NULL;
    }
    buffer = buffer ?: malloc(size ?: needed);
    return buffer ? memcpy(buffer, entry.path, needed) : NULL;
}

AR_HOOK(char *, __getcwd_chk, char *buffer, size_t size, size_t room)
{
    return size <= room ? hook_getcwd(buffer, size) : AR_NEXT(__getcwd_chk)(buffer, size, room);
}

AR_HOOK(char *, get_current_dir_name, void)
{
    struct ar_vfs_entry entry;

    return ar_vfs_find_cwd(&entry) ? strdup(entry.path) : AR_NEXT(get_current_dir_name)();
}
