/* The calls of libc that ask about a file, for the paths of vfs.h. Those have no symlinks. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "cm/cm.h"
#include "preload/hook.h"
#include "preload/vfs.h"

/* Whether a real call failed on a path that is in the tree. */
static bool missed(long result, int folder_fd, const char *path, struct ar_vfs_entry *entry)
{
    return result < 0 && ar_vfs_find(folder_fd, path, errno, entry);
}

/* Whether a call without a path found an open entry of the tree, by its real mode and links. */
static bool find_open(int fd, const char *path, mode_t mode, nlink_t links,
                      struct ar_vfs_entry *entry)
{
    if (path && *path)
        return false;
    return ar_vfs_find_open_folder(fd, mode, links, entry) ||
           (ar_cm_just_opened(fd) && ar_vfs_find(AT_FDCWD, "/dev/infiniband/rdma_cm", 0, entry));
}

static int after_stat(int result, int fd, const char *path, struct stat *status, int flags)
{
    struct ar_vfs_entry entry;

    if (result == 0 ? !find_open(fd, path, status->st_mode, status->st_nlink, &entry)
                    : !missed(result, fd, path, &entry))
        return result;
    if (!entry.node)
        return (int)syscall(SYS_newfstatat, AT_FDCWD, entry.path, status, flags);
    ar_vfs_status(&entry, status);
    return 0;
}

static void extended_status(const struct ar_vfs_entry *entry, struct statx *out)
{
    struct stat status;

    ar_vfs_status(entry, &status);
    const struct statx_timestamp time = {.tv_sec = status.st_mtime};
    *out = (struct statx){
        .stx_mask = STATX_BASIC_STATS,
        .stx_blksize = (uint32_t)status.st_blksize,
        .stx_nlink = (uint32_t)status.st_nlink,
        .stx_mode = (uint16_t)status.st_mode,
        .stx_ino = status.st_ino,
        .stx_size = (uint64_t)status.st_size,
        .stx_atime = time,
        .stx_ctime = time,
        .stx_mtime = time,
        .stx_rdev_major = major(status.st_rdev),
        .stx_rdev_minor = minor(status.st_rdev),
        .stx_dev_major = major(status.st_dev),
        .stx_dev_minor = minor(status.st_dev),
    };
}

AR_HOOK(int, statx, int fd, const char *path, int flags, unsigned int mask, struct statx *status)
{
    const int result = AR_NEXT(statx)(fd, path, flags, mask, status);
    struct ar_vfs_entry entry;

    if (result == 0 ? !find_open(fd, path, status->stx_mode, status->stx_nlink, &entry)
                    : !missed(result, fd, path, &entry))
        return result;
    if (!entry.node)
        return AR_NEXT(statx)(AT_FDCWD, entry.path, flags, mask, status);
    extended_status(&entry, status);
    return 0;
}

static int after_access(int result, int folder_fd, const char *path, int wanted)
{
    struct ar_vfs_entry entry;
    struct stat status;

    if (!missed(result, folder_fd, path, &entry))
        return result;
    if (!entry.node)
        return (int)syscall(SYS_faccessat, AT_FDCWD, entry.path, wanted);
    ar_vfs_status(&entry, &status);
    if ((wanted & ~status.st_mode & S_IRWXO) == 0)
        return 0;
    errno = EACCES;
    return -1;
}

/* For a call that fails on our entries too, but with `error` in place of ENOENT. */
static ssize_t change_errno(ssize_t result, const char *path, int error)
{
    struct ar_vfs_entry entry;

    if (missed(result, AT_FDCWD, path, &entry))
        errno = error;
    return result;
}

AR_HOOK(ssize_t, readlinkat, int folder_fd, const char *path, char *target, size_t size)
{
    const ssize_t result = AR_NEXT(readlinkat)(folder_fd, path, target, size);
    struct ar_vfs_entry entry;

    if (!missed(result, folder_fd, path, &entry))
        return result;
    if (!entry.node)
        return AR_NEXT(readlinkat)(AT_FDCWD, entry.path, target, size);
    errno = EINVAL;
    return -1;
}

static char *after_realpath(char *result, const char *path, char *buffer)
{
    struct ar_vfs_entry entry;

    if (!missed(result ? 0 : -1, AT_FDCWD, path, &entry))
        return result;
    return buffer ? memcpy(buffer, entry.path, strlen(entry.path) + 1) : strdup(entry.path);
}

/* clang-format off */
AR_HOOK_AFTER(int, stat, (const char *path, struct stat *status), (path, status),
              after_stat, AT_FDCWD, path, status, 0)
AR_HOOK_ALIAS(stat64, stat);
AR_HOOK_AFTER(int, lstat, (const char *path, struct stat *status), (path, status),
              after_stat, AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW)
AR_HOOK_ALIAS(lstat64, lstat);
AR_HOOK_AFTER(int, fstat, (int fd, struct stat *status), (fd, status),
              after_stat, fd, NULL, status, 0)
AR_HOOK_ALIAS(fstat64, fstat);
AR_HOOK_AFTER(int, fstatat, (int fd, const char *path, struct stat *status, int flags),
              (fd, path, status, flags), after_stat, fd, path, status, flags)
AR_HOOK_ALIAS(fstatat64, fstatat);

/* Programs built against glibc before 2.33 call these four instead. */
AR_HOOK_AFTER(int, __xstat, (int version, const char *path, struct stat *status),
              (version, path, status), after_stat, AT_FDCWD, path, status, 0)
AR_HOOK_ALIAS(__xstat64, __xstat);
AR_HOOK_AFTER(int, __lxstat, (int version, const char *path, struct stat *status),
              (version, path, status), after_stat, AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW)
AR_HOOK_ALIAS(__lxstat64, __lxstat);
AR_HOOK_AFTER(int, __fxstat, (int version, int fd, struct stat *status), (version, fd, status),
              after_stat, fd, NULL, status, 0)
AR_HOOK_ALIAS(__fxstat64, __fxstat);
AR_HOOK_AFTER(int, __fxstatat,
              (int version, int fd, const char *path, struct stat *status, int flags),
              (version, fd, path, status, flags), after_stat, fd, path, status, flags)
AR_HOOK_ALIAS(__fxstatat64, __fxstatat);

AR_HOOK_AFTER(int, access, (const char *path, int wanted), (path, wanted),
              after_access, AT_FDCWD, path, wanted)
AR_HOOK_AFTER(int, euidaccess, (const char *path, int wanted), (path, wanted),
              after_access, AT_FDCWD, path, wanted)
AR_HOOK_ALIAS(eaccess, euidaccess);
AR_HOOK_AFTER(int, faccessat, (int folder_fd, const char *path, int wanted, int flags),
              (folder_fd, path, wanted, flags), after_access, folder_fd, path, wanted)

AR_HOOK_AFTER(ssize_t, readlink, (const char *path, char *target, size_t size),
              (path, target, size), change_errno, path, EINVAL)

/* `ls -l` makes these four calls. */
AR_HOOK_AFTER(ssize_t, getxattr, (const char *path, const char *name, void *value, size_t size),
              (path, name, value, size), change_errno, path, ENOTSUP)
AR_HOOK_AFTER(ssize_t, lgetxattr, (const char *path, const char *name, void *value, size_t size),
              (path, name, value, size), change_errno, path, ENOTSUP)
AR_HOOK_AFTER(ssize_t, listxattr, (const char *path, char *names, size_t size), (path, names, size),
              change_errno, path, ENOTSUP)
AR_HOOK_AFTER(ssize_t, llistxattr, (const char *path, char *names, size_t size),
              (path, names, size), change_errno, path, ENOTSUP)

AR_HOOK_AFTER(char *, realpath, (const char *path, char *buffer), (path, buffer),
              after_realpath, path, buffer)
AR_HOOK_AFTER(char *, __realpath_chk, (const char *path, char *buffer, size_t size),
              (path, buffer, size), after_realpath, path, buffer)
AR_HOOK_AFTER(char *, canonicalize_file_name, (const char *path), (path),
              after_realpath, path, NULL)
/* clang-format on */
