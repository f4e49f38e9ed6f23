/* The calls of libc that list a folder, for the paths of vfs.h. Real entries come before ours. */
#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"
#include "preload/runtime/hook.h"
#include "preload/sysfs/vfs.h"
#include "preload/sysfs/vfs_files.h"

enum {
    DOT_ENTRIES = 2,
    MAX_STREAMS = 256,
};

/* What a program holds as a DIR. */
struct stream {
    _Atomic bool in_use;
    DIR *real;  /* the kernel's folder of the same name, or NULL */
    int fd;     /* the open folder if it is ours, or -1 */
    long count; /* entries returned since the start */
    struct ar_vfs_cursor cursor;
    struct ar_vfs_entry folder;
    struct dirent entry;
};

/* One array, so that an address tells our streams from libc's. */
static struct stream streams[MAX_STREAMS];

static struct stream *to_stream(DIR *handle)
{
    return (uintptr_t)handle - (uintptr_t)streams < sizeof(streams) ? (void *)handle : NULL;
}

static DIR *open_stream(const struct ar_vfs_entry *folder, DIR *real, int fd)
{
    for (struct stream *stream = streams; stream < streams + MAX_STREAMS; stream++) {
        if (atomic_exchange(&stream->in_use, true))
            continue;
        stream->real = real;
        stream->fd = fd;
        stream->cursor = (struct ar_vfs_cursor){0};
        stream->count = 0;
        stream->folder = *folder;
        return (void *)stream;
    }
    errno = EMFILE;
    return NULL;
}

AR_HOOK(int, closedir, DIR *handle)
{
    struct stream *stream = to_stream(handle);

    if (!stream)
        return AR_NEXT(closedir)(handle);
    DIR *real = stream->real;
    ar_sys_close(stream->fd);
    stream->in_use = false;
    return real ? AR_NEXT(closedir)(real) : 0;
}

AR_HOOK(DIR *, opendir, const char *path)
{
    DIR *real = AR_NEXT(opendir)(path);
    struct ar_vfs_entry folder;

    if (!ar_vfs_find(AT_FDCWD, path, real ? 0 : errno, AR_VFS_LISTING, &folder))
        return real;
    if (real)
        AR_NEXT(closedir)(real);
    real = AR_NEXT(opendir)(folder.path);
    if (folder.is_real)
        return (real && folder.node ? open_stream(&folder, real, -1) : NULL) ?: real;

    const int fd = ar_vfs_open(&folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *handle = fd < 0 ? NULL : open_stream(&folder, real, fd);
    if (!handle) {
        ar_sys_close(fd);
        if (real)
            AR_NEXT(closedir)(real);
    }
    return handle;
}

AR_HOOK(DIR *, fdopendir, int fd)
{
    DIR *real = AR_NEXT(fdopendir)(fd);
    struct ar_vfs_entry folder;

    if (!ar_vfs_find(fd, ".", real ? 0 : errno, AR_VFS_LISTING, &folder))
        return real;
    if (real)
        return open_stream(&folder, real, -1) ?: real;

    DIR *handle = open_stream(&folder, NULL, fd);
    if (handle)
        to_stream(handle)->real = AR_NEXT(opendir)(folder.path);
    return handle;
}

AR_HOOK(int, dirfd, DIR *handle)
{
    const struct stream *stream = to_stream(handle);

    if (stream && stream->fd >= 0)
        return stream->fd;
    return AR_NEXT(dirfd)(stream ? stream->real : handle);
}

static struct dirent *read_own_entry(struct stream *stream)
{
    struct ar_vfs_entry child = stream->folder;
    struct stat status;
    const char *name;

    if (stream->count < DOT_ENTRIES && !stream->real) {
        name = stream->count ? ".." : ".";
    } else {
        do { /* skip those that the real folder has listed */
            if (!ar_vfs_next(&stream->folder, &stream->cursor, &child))
                return NULL;
        } while (stream->real && ar_vfs_really_exists(child.path));
        name = strrchr(child.path, '/') + 1;
    }
    ar_vfs_status(&child, &status);
    stream->entry = (struct dirent){
        .d_ino = status.st_ino,
        .d_off = stream->count + 1,
        .d_reclen = sizeof(stream->entry),
        .d_type = IFTODT(status.st_mode),
    };
    memcpy(stream->entry.d_name, name, strlen(name));
    return &stream->entry;
}

AR_HOOK(struct dirent *, readdir, DIR *handle)
{
    struct stream *stream = to_stream(handle);

    if (!stream)
        return AR_NEXT(readdir)(handle);
    struct dirent *entry = stream->real ? AR_NEXT(readdir)(stream->real) : NULL;
    const int saved_errno = errno;
    if (!entry)
        entry = read_own_entry(stream);
    stream->count += entry != NULL;
    errno = saved_errno;
    return entry;
}
AR_HOOK_ALIAS(readdir64, readdir);

static struct dirent *copy_entry(struct dirent *to, const struct dirent *from)
{
    return memcpy(to, from, offsetof(struct dirent, d_name) + strlen(from->d_name) + 1);
}

AR_HOOK(int, readdir_r, DIR *handle, struct dirent *buffer, struct dirent **result)
{
    if (!to_stream(handle))
        return AR_NEXT(readdir_r)(handle, buffer, result);
    const struct dirent *entry = hook_readdir(handle);
    *result = entry ? copy_entry(buffer, entry) : NULL;
    return 0;
}
AR_HOOK_ALIAS(readdir64_r, readdir_r);

AR_HOOK(void, rewinddir, DIR *handle)
{
    struct stream *stream = to_stream(handle);

    if (stream) {
        stream->cursor = (struct ar_vfs_cursor){0};
        stream->count = 0;
        handle = stream->real;
    }
    if (!stream || handle)
        AR_NEXT(rewinddir)(handle);
}

AR_HOOK(long, telldir, DIR *handle)
{
    const struct stream *stream = to_stream(handle);

    return stream ? stream->count : AR_NEXT(telldir)(handle);
}

AR_HOOK(void, seekdir, DIR *handle, long count)
{
    if (!to_stream(handle)) {
        AR_NEXT(seekdir)(handle, count);
        return;
    }
    hook_rewinddir(handle);
    while (count-- > 0 && hook_readdir(handle))
        continue;
}

/* Appends a copy of the entry. If there is no memory, frees the whole list and returns -1. */
static int append_entry(struct dirent ***list, int count, const struct dirent *entry)
{
    struct dirent **longer = reallocarray(*list, (size_t)count + 1, sizeof(struct dirent *));
    struct dirent *copy = longer ? malloc(sizeof(*copy)) : NULL;

    if (longer)
        *list = longer;
    if (copy) {
        longer[count] = copy_entry(copy, entry);
        return count + 1;
    }
    while (count--)
        free((*list)[count]);
    free(*list);
    return -1;
}

/* libc's scandir and glob open folders without passing through the hooks above. */
AR_HOOK(int, scandirat, int folder_fd, const char *path, struct dirent ***list,
        int (*keep)(const struct dirent *), int (*compare)(const void *, const void *))
{
    struct ar_vfs_entry folder;
    const struct dirent *entry;
    int count = 0;

    if (!ar_vfs_find(folder_fd, path, 0, AR_VFS_LISTING, &folder))
        return AR_NEXT(scandirat)(folder_fd, path, list, keep, compare);
    DIR *handle = hook_opendir(folder.path);
    if (!handle)
        return -1;
    *list = NULL;
    while (count >= 0 && (entry = hook_readdir(handle)))
        if (!keep || keep(entry))
            count = append_entry(list, count, entry);
    hook_closedir(handle);
    if (count > 0 && compare)
        qsort(*list, (size_t)count, sizeof(struct dirent *), compare);
    return count;
}
AR_HOOK_ALIAS(scandirat64, scandirat);

AR_HOOK(int, scandir, const char *path, struct dirent ***list, int (*keep)(const struct dirent *),
        int (*compare)(const void *, const void *))
{
    return hook_scandirat(AT_FDCWD, path, list, keep, compare);
}
AR_HOOK_ALIAS(scandir64, scandir);

static void glob_close(void *handle)
{
    hook_closedir(handle);
}

/* Returns the flags that make glob use our hooks. */
static int glob_through_hooks(const char *pattern, int flags, glob_t *found)
{
    if ((flags & GLOB_ALTDIRFUNC) || !found || !pattern || !ar_vfs_is_near(pattern))
        return flags;
    found->gl_opendir = (void *(*)(const char *))hook_opendir;
    found->gl_readdir = (struct dirent * (*)(void *)) hook_readdir;
    found->gl_closedir = glob_close;
    found->gl_stat = stat;
    found->gl_lstat = lstat;
    return flags | GLOB_ALTDIRFUNC;
}

AR_HOOK(int, glob, const char *pattern, int flags, int (*on_error)(const char *, int),
        glob_t *found)
{
    return AR_NEXT(glob)(pattern, glob_through_hooks(pattern, flags, found), on_error, found);
}
AR_HOOK_ALIAS(glob64, glob);

/* Before glibc 2.27, glob did not call gl_lstat, so programs of that time leave it unset. */
AR_HOOK(int, old_glob, const char *pattern, int flags, int (*on_error)(const char *, int),
        glob_t *found)
{
    return AR_CACHED(glob, ar_hook_find_next_old)(
        pattern, glob_through_hooks(pattern, flags, found), on_error, found);
}
AR_HOOK_ALIAS(old_glob64, old_glob);
__asm__(".symver old_glob, glob@" AR_FIRST_GLIBC "\n.symver old_glob64, glob64@" AR_FIRST_GLIBC);
