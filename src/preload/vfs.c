#include "preload/vfs.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/memfd.h"
#include "base/sys.h"
#include "preload/sysfs.h"

/*
 * An open folder is a memfd that holds its path and has this odd mode. The kernel refuses to use it
 * as a folder, and only then do we look. So no table of descriptors has to follow dup and close.
 */
#define OPEN_FOLDER_MODE (S_IFREG | S_ISVTX | 0555)

static AR_THREAD_LOCAL bool tree_is_hidden;

void ar_vfs_hide(bool hidden)
{
    tree_is_hidden = hidden;
}

/* Follows `path` from the folder in `out`, by its text alone. False if the result is too long. */
static bool append_path(char *out, const char *path)
{
    size_t used = strlen(out);

    while (*(path += strspn(path, "/"))) {
        const size_t length = strcspn(path, "/");

        if (length == 2 && path[0] == '.' && path[1] == '.') {
            while (used && out[--used] != '/')
                continue;
        } else if (length != 1 || path[0] != '.') {
            if (used + length + 2 > AR_VFS_PATH_MAX)
                return false;
            out[used] = '/';
            memcpy(out + used + 1, path, length);
            used += length + 1;
        }
        path += length;
    }
    if (!used)
        out[used++] = '/';
    out[used] = '\0';
    return true;
}

static bool is_node(const struct ar_vfs_node *node)
{
    return node->name || node->list;
}

/* The name of the node's entry number `index`, or NULL if there is none. */
static const char *entry_name(const struct ar_vfs_node *node, uint32_t index,
                              struct ar_vfs_text *buffer)
{
    if (node->list)
        return node->list(index, buffer) ? buffer->text : NULL;
    return index == 0 ? node->name : NULL;
}

/* Moves the entry to the node that `path` starts with. Returns the rest of the path, or NULL. */
static const char *step(const struct ar_vfs_node *nodes, const char *path,
                        struct ar_vfs_entry *entry)
{
    struct ar_vfs_text buffer;
    const char *name;

    for (const struct ar_vfs_node *node = nodes; node && is_node(node); node++) {
        for (uint32_t index = 0; (name = entry_name(node, index, &buffer)); index++) {
            const size_t length = strlen(name);

            if (strncmp(path, name, length) != 0 || (path[length] && path[length] != '/'))
                continue;
            entry->node = node;
            entry->index = node->list ? index : entry->index;
            return path + length;
        }
    }
    entry->node = NULL;
    return NULL;
}

static bool walk(struct ar_vfs_entry *entry)
{
    entry->index = 0;
    const char *rest = step(ar_vfs_roots, entry->path, entry);
    while (rest && *rest)
        rest = step(entry->node->children, rest + 1, entry);
    return entry->node;
}

bool ar_vfs_find_open_folder(int fd, mode_t mode, nlink_t links, struct ar_vfs_entry *entry)
{
    if (ar_likely(mode != OPEN_FOLDER_MODE || links != 0))
        return false;

    const int saved_errno = errno;
    const ssize_t length = syscall(SYS_pread64, fd, entry->path, sizeof(entry->path) - 1, 0);
    entry->path[length > 0 ? length : 0] = '\0';
    const bool found = walk(entry);
    errno = saved_errno;
    return found;
}

static bool may_be_ours(const char *path)
{
    while (path[0] == '/' && path[1] == '/')
        path++;
    return path[0] == '/' && ((path[1] == 's' && path[2] == 'y' && path[3] == 's') ||
                              (path[1] == 'd' && path[2] == 'e' && path[3] == 'v'));
}

AR_COLD static bool find(int folder_fd, const char *path, struct ar_vfs_entry *entry)
{
    const int saved_errno = errno;
    struct stat status;
    bool found;

    entry->path[0] = '\0';
    if (path[0] == '/') {
        found = append_path(entry->path, path) && walk(entry);
    } else {
        found = syscall(SYS_fstat, folder_fd, &status) == 0 &&
                ar_vfs_find_open_folder(folder_fd, status.st_mode, status.st_nlink, entry) &&
                append_path(entry->path, path);
        if (found)
            walk(entry);
    }
    errno = saved_errno;
    return found;
}

bool ar_vfs_find(int folder_fd, const char *path, int error, struct ar_vfs_entry *entry)
{
    /* After any other error, the kernel may not have read the path. */
    if (error && error != ENOENT && error != ENOTDIR && error != EACCES && error != EPERM &&
        error != EMFILE)
        return false;
    if (!path || tree_is_hidden)
        return false;
    if (path[0] == '/' ? !may_be_ours(path) : error != ENOTDIR || folder_fd < 0)
        return false;
    return find(folder_fd, path, entry);
}

bool ar_vfs_child(const struct ar_vfs_entry *folder, uint32_t position, struct ar_vfs_entry *child)
{
    struct ar_vfs_text buffer;
    const char *name;

    for (const struct ar_vfs_node *node = folder->node->children; is_node(node); node++) {
        for (uint32_t index = 0; (name = entry_name(node, index, &buffer)); index++) {
            if (position-- != 0)
                continue;
            *child = *folder;
            child->node = node;
            child->index = node->list ? index : folder->index;
            return append_path(child->path, name);
        }
    }
    return false;
}

void ar_vfs_status(const struct ar_vfs_entry *entry, struct stat *status)
{
    const struct ar_vfs_node *node = entry->node;
    const struct timespec now = ar_to_timespec(ar_clock_ns(CLOCK_REALTIME));
    uint64_t hash = UINT64_C(0xcbf29ce484222325);

    for (const char *letter = entry->path; *letter; letter++)
        hash = (hash ^ (unsigned char)*letter) * UINT64_C(0x100000001b3);
    *status = (struct stat){
        .st_dev = makedev(0, 0xfffff), /* the last anonymous device number, so no mount has it */
        .st_ino = hash >> 12 | 1,
        .st_mode = S_IFREG | 0444,
        .st_nlink = 1,
        .st_blksize = 4096,
        .st_atim = now,
        .st_mtim = now,
        .st_ctim = now,
    };
    if (node->children) {
        status->st_mode = S_IFDIR | 0555;
    } else if (node->open) {
        status->st_mode = S_IFCHR | 0666;
        status->st_rdev = node->device_number ? node->device_number() : 0;
    } else {
        status->st_size = 4096; /* as sysfs says of every file */
    }
}

static int open_text(const char *text, bool folder, int flags)
{
    const size_t length = strlen(text);
    const int fd = ar_memfd_create("anyrdma-sysfs", length);

    if (fd < 0)
        return -1;
    /* The write leaves a folder's offset at its end, so that reading it yields nothing. */
    if (ar_sys_write(fd, text, length) != (ssize_t)length || fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE) ||
        fchmod(fd, folder ? OPEN_FOLDER_MODE & ~S_IFMT : 0444) ||
        (!folder && lseek(fd, 0, SEEK_SET)) ||
        fcntl(fd, F_SETFD, flags & O_CLOEXEC ? FD_CLOEXEC : 0)) {
        const int error = errno;
        ar_sys_close(fd);
        errno = error;
        return -1;
    }
    return fd;
}

static int check_open(const struct ar_vfs_node *node, int flags)
{
    if ((flags & O_CREAT) && (flags & O_EXCL))
        return EEXIST;
    if ((flags & O_DIRECTORY) && !node->children)
        return ENOTDIR;
    if ((flags & O_ACCMODE) != O_RDONLY && !node->open)
        return node->children ? EISDIR : EACCES;
    return 0;
}

int ar_vfs_open(const struct ar_vfs_entry *entry, int flags)
{
    const struct ar_vfs_node *node = entry->node;
    struct ar_vfs_text shown = {""};
    char line[sizeof(shown.text) + 1];
    int error = check_open(node, flags);

    if (!error && node->show)
        error = node->show(entry->index, &shown);
    if (error) {
        errno = error;
        return -1;
    }
    if (node->open)
        return node->open(flags);
    if (node->children)
        return open_text(entry->path, true, flags);
    snprintf(line, sizeof(line), "%s\n", node->text ? node->text : shown.text);
    return open_text(line, false, flags);
}
