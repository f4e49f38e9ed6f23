/* The calls of libc that ask about a file, for the paths of vfs.h. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "cm/cm.h"
#include "preload/runtime/hook.h"
#include "preload/sysfs/vfs.h"
#include "preload/sysfs/vfs_files.h"

/* `result` is that of the real call. */
static bool find(long result, int folder_fd, const char *path, int flags,
                 struct ar_vfs_entry *entry)
{
    return ar_vfs_find(folder_fd, path, result < 0 ? errno : 0,
                       flags & (AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH), entry);
}

/* Whether a call that has given this real mode was about a descriptor of ours. */
static bool find_open(int fd, mode_t mode, struct ar_vfs_entry *entry)
{
    return (ar_vfs_looks_open(mode) && ar_vfs_find_descriptor(fd, entry)) ||
           (ar_cm_just_opened(fd) && ar_vfs_find(AT_FDCWD, "/dev/infiniband/rdma_cm", 0, 0, entry));
}

static bool names_descriptor(int result, int fd, const char *path)
{
    return result == 0 && fd >= 0 && (!path || !*path);
}

static int after_stat(int result, int fd, const char *path, struct stat *status, int flags)
{
    struct ar_vfs_entry entry;

    if (names_descriptor(result, fd, path) ? !find_open(fd, status->st_mode, &entry)
                                           : !find(result, fd, path, flags, &entry))
        return result;
    if (entry.is_real)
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
        .stx_blocks = (uint64_t)status.st_blocks,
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

    if (names_descriptor(result, fd, path) ? !find_open(fd, status->stx_mode, &entry)
                                           : !find(result, fd, path, flags, &entry))
        return result;
    if (entry.is_real)
        return AR_NEXT(statx)(AT_FDCWD, entry.path, flags, mask, status);
    extended_status(&entry, status);
    return 0;
}

static int after_access(int result, int folder_fd, const char *path, int wanted, int flags)
{
    struct ar_vfs_entry entry;
    struct stat status;

    if (!find(result, folder_fd, path, flags, &entry))
        return result;
    if (entry.is_real)
        return (int)syscall(SYS_faccessat, AT_FDCWD, entry.path, wanted);
    ar_vfs_status(&entry, &status);
    if ((wanted & ~status.st_mode & S_IRWXO) == 0)
        return 0;
    errno = EACCES;
    return -1;
}

/* For a call that fails on our entries too, but not with ENOENT. */
static ssize_t after_xattr(ssize_t result, const char *path, int flags)
{
    struct ar_vfs_entry entry;

    if (result < 0 && find(result, AT_FDCWD, path, flags, &entry) &&
        (entry.node || ar_vfs_really_exists(entry.path)))
        errno = ENOTSUP;
    return result;
}

AR_COLD static ssize_t read_link(const struct ar_vfs_entry *entry, char *target, size_t size)
{
    char link[AR_VFS_PATH_MAX];

    if (entry->is_real)
        return syscall(SYS_readlinkat, AT_FDCWD, entry->path, target, size);
    if (!entry->node->link) {
        errno = EINVAL;
        return -1;
    }
    ar_vfs_read_link(entry, link);
    return (char *)mempcpy(target, link, strnlen(link, size)) - target;
}

static ssize_t after_readlink(ssize_t result, int folder_fd, const char *path, char *target,
                              size_t size)
{
    const int flags = AT_SYMLINK_NOFOLLOW | (folder_fd >= 0 ? AT_EMPTY_PATH : 0);
    struct ar_vfs_entry entry;
    int error = result < 0 ? errno : 0;

    /* The real entry is no link, but ours may be. gVisor says so of a descriptor too. */
    if (error == EINVAL && (int)size > 0)
        error = !path || *path ? 0 : ENOENT;
    if (!ar_vfs_find(folder_fd, path, error, flags, &entry))
        return result;
    return read_link(&entry, target, size);
}

/* `result` is in `buffer`, unless that is NULL. */
static char *after_realpath(char *result, const char *path, char *buffer)
{
    struct ar_vfs_entry entry;

    if (!find(result ? 0 : -1, AT_FDCWD, path, 0, &entry))
        return result;
    if (!buffer)
        free(result);
    if (entry.is_real)
        return ((__typeof__(&realpath))ar_hook_find_next("realpath"))(entry.path, buffer);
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
              after_access, AT_FDCWD, path, wanted, 0)
AR_HOOK_AFTER(int, euidaccess, (const char *path, int wanted), (path, wanted),
              after_access, AT_FDCWD, path, wanted, 0)
AR_HOOK_ALIAS(eaccess, euidaccess);
AR_HOOK_AFTER(int, faccessat, (int folder_fd, const char *path, int wanted, int flags),
              (folder_fd, path, wanted, flags), after_access, folder_fd, path, wanted, flags)

AR_HOOK_AFTER(ssize_t, readlink, (const char *path, char *target, size_t size),
              (path, target, size), after_readlink, AT_FDCWD, path, target, size)
AR_HOOK_AFTER(ssize_t, readlinkat, (int fd, const char *path, char *target, size_t size),
              (fd, path, target, size), after_readlink, fd, path, target, size)
AR_HOOK_AFTER(ssize_t, __readlink_chk, (const char *path, char *target, size_t size, size_t room),
              (path, target, size, room), after_readlink, AT_FDCWD, path, target, size)
AR_HOOK_AFTER(ssize_t, __readlinkat_chk,
              (int fd, const char *path, char *target, size_t size, size_t room),
              (fd, path, target, size, room), after_readlink, fd, path, target, size)

/* `ls -l` makes these four calls. */
AR_HOOK_AFTER(ssize_t, getxattr, (const char *path, const char *name, void *value, size_t size),
              (path, name, value, size), after_xattr, path, 0)
AR_HOOK_AFTER(ssize_t, lgetxattr, (const char *path, const char *name, void *value, size_t size),
              (path, name, value, size), after_xattr, path, AT_SYMLINK_NOFOLLOW)
AR_HOOK_AFTER(ssize_t, listxattr, (const char *path, char *names, size_t size), (path, names, size),
              after_xattr, path, 0)
AR_HOOK_AFTER(ssize_t, llistxattr, (const char *path, char *names, size_t size),
              (path, names, size), after_xattr, path, AT_SYMLINK_NOFOLLOW)

AR_HOOK_AFTER(char *, realpath, (const char *path, char *buffer), (path, buffer),
              after_realpath, path, buffer)
AR_HOOK_AFTER(char *, __realpath_chk, (const char *path, char *buffer, size_t size),
              (path, buffer, size), after_realpath, path, buffer)
AR_HOOK_AFTER(char *, canonicalize_file_name, (const char *path), (path),
              after_realpath, path, NULL)
/* clang-format on */
