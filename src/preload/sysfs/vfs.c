/* Follows a path through real folders and ours, and decides who answers for it. */
#include "preload/sysfs/vfs.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/sys.h"
#include "preload/runtime/start.h"
#include "preload/sysfs/vfs_cwd.h"
#include "preload/sysfs/vfs_files.h"

enum {
    MAX_LINKS = 40 /* as in Linux */
};

struct lookup {
    struct ar_vfs_entry *entry;
    char rest[2 * AR_VFS_PATH_MAX]; /* of the path */
    bool is_diverted;               /* it took a way that the kernel does not know */
};

static bool is_under(const char *path, const char *folder)
{
    const size_t length = strlen(folder);

    return strncmp(path, folder, length) == 0 && (!path[length] || path[length] == '/');
}

/* Allocators look at the CPUs while they start, when the devices cannot be made yet. */
static bool is_in_sys_or_dev(const char *path)
{
    while (path[1] == '/' || (path[1] == '.' && path[2] == '/'))
        path += path[1] == '/' ? 1 : 2;
    return is_under(path, "/dev") ||
           (is_under(path, "/sys") && !is_under(path, "/sys/devices/system"));
}

/* For a relative path. It goes by the text alone, and so may be wrong the harmless way. */
static bool may_enter_sys_or_dev(const char *path)
{
    return strstr(path, "sys/") || strstr(path, "dev/") || strcmp(path, "sys") == 0 ||
           strcmp(path, "dev") == 0;
}

/* Spares a walk through another file system the slow look into /proc for each folder. */
static bool is_on_sys_or_dev(const struct stat *folder)
{
    static const char *const tops[] = {"/sys", "/dev"};
    static _Atomic dev_t file_systems[ar_countof(tops)];
    struct stat top;

    for (size_t i = 0; i < ar_countof(tops); i++) {
        if (!file_systems[i] && syscall(SYS_newfstatat, AT_FDCWD, tops[i], &top, 0) == 0)
            file_systems[i] = top.st_dev;
        if (file_systems[i] == folder->st_dev)
            return true;
    }
    return false;
}

static bool always_wins(const char *path)
{
    return strstr(path, "infiniband");
}

bool ar_vfs_really_exists(const char *path)
{
    struct stat status;

    return syscall(SYS_newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

static ssize_t read_real_link(const char *path, char *target, size_t size)
{
    const ssize_t length = syscall(SYS_readlinkat, AT_FDCWD, path, target, size - 1);

    target[length > 0 ? length : 0] = '\0';
    return length;
}

enum start {
    FAR_AWAY, /* the path cannot lead to the tree from there */
    IN_REAL_FOLDER,
    IN_OUR_FOLDER,
};

/* Finds where a path starts. */
static enum start start(int folder_fd, const char *path, struct ar_vfs_entry *entry)
{
    struct stat folder;
    char link[48];

    if (*path == '/') {
        strcpy(entry->path, "/");
    } else if (folder_fd == AT_FDCWD) {
        if (ar_vfs_find_cwd(entry))
            return IN_OUR_FOLDER;
        if (syscall(SYS_getcwd, entry->path, sizeof(entry->path)) < 0)
            return FAR_AWAY;
    } else {
        if (syscall(SYS_fstat, folder_fd, &folder))
            return FAR_AWAY;
        if (ar_vfs_looks_open(folder.st_mode) && ar_vfs_find_descriptor(folder_fd, entry))
            return IN_OUR_FOLDER;
        if (!is_on_sys_or_dev(&folder) && !may_enter_sys_or_dev(path))
            return FAR_AWAY;
        snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", folder_fd);
        read_real_link(link, entry->path, sizeof(entry->path));
    }
    return entry->path[0] == '/' &&
                   (*path == '/' || is_in_sys_or_dev(entry->path) || may_enter_sys_or_dev(path))
               ? IN_REAL_FOLDER
               : FAR_AWAY;
}

static void go_up(struct ar_vfs_entry *entry)
{
    *strrchr(entry->path, '/') = '\0';
    ar_vfs_walk(entry);
}

/* Puts the target of the link at the entry in front of `rest`. False if that is too long. */
static bool follow_link(struct lookup *lookup, const char *target, const char *rest)
{
    const size_t length = strlen(target);

    if (length + strlen(rest) >= sizeof(lookup->rest))
        return false;
    memmove(lookup->rest + length, rest, strlen(rest) + 1);
    memcpy(lookup->rest, target, length);
    if (*target == '/')
        strcpy(lookup->entry->path, "/");
    go_up(lookup->entry);
    return true;
}

/* Leaves the rest of the path to the kernel. */
static int leave(struct ar_vfs_entry *entry, const char *rest)
{
    const size_t used = strlen(entry->path);

    return memccpy(entry->path + used, rest, '\0', sizeof(entry->path) - used) ? 0 : ENAMETOOLONG;
}

/* Returns 0 or an errno. */
static int resolve(struct lookup *lookup, bool follows_last)
{
    struct ar_vfs_entry *entry = lookup->entry;
    const char *rest = lookup->rest;
    char target[AR_VFS_PATH_MAX];

    for (int links = 0; *rest;) {
        const char *name = rest + strspn(rest, "/");
        const size_t length = strcspn(name, "/");

        rest = name + length;
        if (entry->node && !entry->node->children)
            return ENOTDIR;
        if (length <= 2 && strncmp(name, "..", length) == 0) {
            if (length == 2) {
                lookup->is_diverted |= entry->node && !ar_vfs_really_exists(entry->path);
                go_up(entry);
            }
            continue;
        }
        if (!ar_vfs_step(entry, name, length))
            return ENAMETOOLONG;
        if ((!*rest && !follows_last) || (entry->node && !entry->node->link))
            continue;
        if (entry->node) {
            lookup->is_diverted = true;
            ar_vfs_read_link(entry, target);
        } else if (!is_under(entry->path, "/sys")) {
            return leave(entry, rest);
        } else if (read_real_link(entry->path, target, sizeof(target)) < 0) {
            if (errno != EINVAL)
                return leave(entry, rest);
            continue;
        }
        if (++links > MAX_LINKS || !follow_link(lookup, target, rest))
            return ELOOP;
        rest = lookup->rest;
    }
    return 0;
}

/* Apart, so that a path that starts far away needs little of a signal's small stack. */
AR_COLD static int follow(enum start from, const char *path, int flags, struct ar_vfs_entry *entry)
{
    struct lookup lookup = {.entry = entry, .is_diverted = from == IN_OUR_FOLDER};

    if (from == IN_REAL_FOLDER)
        ar_vfs_walk(entry);
    const int error = memccpy(lookup.rest, path, '\0', sizeof(lookup.rest))
                          ? resolve(&lookup, !(flags & AT_SYMLINK_NOFOLLOW))
                          : ENAMETOOLONG;
    if (error)
        return error;
    entry->is_real =
        !entry->node || (!always_wins(entry->path) && ar_vfs_really_exists(entry->path));
    return !entry->is_real || lookup.is_diverted || (entry->node && flags & AR_VFS_LISTING)
               ? 0
               : ENOENT;
}

AR_COLD static bool find(int folder_fd, const char *path, int flags, struct ar_vfs_entry *entry)
{
    const int saved_errno = errno;
    const enum start from = start(folder_fd, path, entry);
    const int error = from == FAR_AWAY ? ENOENT : follow(from, path, flags, entry);

    errno = error == ENOTDIR ? ENOTDIR : saved_errno;
    return !error;
}

bool ar_vfs_find(int folder_fd, const char *path, int error, int flags, struct ar_vfs_entry *entry)
{
    /* After any other error, the kernel may not have read the path. */
    if (error && error != ENOENT && error != ENOTDIR && error != EACCES && error != EPERM &&
        error != EMFILE)
        return false;
    if (!path || ar_preload_is_hidden || (*path == '/' && !is_in_sys_or_dev(path)))
        return false;
    if (!*path && !(flags & AT_EMPTY_PATH))
        return false;
    if (!error && !(flags & AR_VFS_LISTING) && !always_wins(path) &&
        (*path == '/' || folder_fd != AT_FDCWD || !ar_vfs_may_be_cwd()))
        return false;
    return find(folder_fd, path, flags, entry);
}

bool ar_vfs_find_before(int folder_fd, const char *path, int flags, struct ar_vfs_entry *entry)
{
    if (ar_likely(folder_fd != AT_FDCWD || !ar_vfs_may_be_cwd()) || !ar_vfs_find_cwd(entry))
        return false;

    const int saved_errno = errno;
    /* The kernel reads the path, and refuses the descriptor only if the path is relative. */
    const bool is_relative = syscall(SYS_faccessat, -1, path, F_OK) < 0 && errno == EBADF;
    errno = saved_errno;
    return is_relative && ar_vfs_find(folder_fd, path, ENOENT, flags, entry);
}

bool ar_vfs_is_near(const char *path)
{
    struct ar_vfs_entry entry;

    if (*path == '/')
        return is_in_sys_or_dev(path);

    const int saved_errno = errno;
    const bool starts_near = start(AT_FDCWD, path, &entry) != FAR_AWAY;
    errno = saved_errno;
    return starts_near;
}
