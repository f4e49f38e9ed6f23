#include "preload/sysfs/vfs_files.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "base/sys.h"

#define NS_PER_SECOND 1000000000

_Atomic bool ar_vfs_was_opened;
_Atomic uint64_t ar_vfs_marks[AR_VFS_MAX_DESCRIPTORS / 64];

void ar_vfs_mark(int fd, bool is_marked)
{
    if ((unsigned int)fd >= AR_VFS_MAX_DESCRIPTORS)
        return;
    if (is_marked)
        ar_vfs_marks[fd / 64] |= UINT64_C(1) << fd % 64;
    else
        ar_vfs_marks[fd / 64] &= ~(UINT64_C(1) << fd % 64);
}

static uint64_t id_in(struct timespec time)
{
    const uint64_t id = (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;

    return ar_vfs_is_id(id) ? id : 0;
}

/* A refresh spoils one time for a moment. gVisor's reads spoil the other, despite O_NOATIME. */
uint64_t ar_vfs_id_of(int fd)
{
    const int saved_errno = errno;
    struct stat status;
    const bool looks_open =
        syscall(SYS_fstat, fd, &status) == 0 && ar_vfs_looks_open(status.st_mode);

    errno = saved_errno;
    return looks_open ? id_in(status.st_atim) ?: id_in(status.st_mtim) : 0;
}

bool ar_vfs_find_descriptor(int fd, struct ar_vfs_entry *entry)
{
    const uint64_t id = ar_vfs_id_of(fd);

    return id && ar_vfs_find_id(id, entry);
}

static bool store(int fd, const struct ar_vfs_entry *entry, const struct ar_vfs_text *text)
{
    const struct timespec id = ar_to_timespec(ar_vfs_id(entry));
    struct rlimit limit;

    /* Growing a file past this limit would raise SIGXFSZ in the host program. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < text->length) {
        errno = EFBIG;
        return false;
    }
    return syscall(SYS_pwrite64, fd, text->text, text->length, 0L) >= 0 &&
           syscall(SYS_ftruncate, fd, text->length) == 0 &&
           futimens(fd, (struct timespec[]){id, id}) == 0;
}

bool ar_vfs_refresh(int fd, struct ar_vfs_text *out)
{
    const int saved_errno = errno;
    struct ar_vfs_entry entry;
    int error;

    if (!ar_vfs_find_descriptor(fd, &entry))
        error = ENODEV;
    else if (entry.node->children)
        error = EISDIR;
    else if (entry.node->link || entry.node->open)
        error = EBADF; /* it was opened with O_PATH */
    else
        error = ar_vfs_show(&entry, out) ?: (store(fd, &entry, out) ? 0 : errno);
    errno = error ?: saved_errno;
    return !error;
}

/*
 * A descriptor that the kernel itself refuses to read with EINVAL, and so also for a child that
 * inherits it. Best is a file of sysfs that does: loopback has no speed.
 */
static int open_unreadable(int flags)
{
    const int fd = (int)syscall(SYS_openat, AT_FDCWD, "/sys/class/net/lo/speed", flags & O_CLOEXEC);
    char first;

    if (fd >= 0 && ar_sys_read(fd, &first, 1) < 0 && errno == EINVAL)
        return fd;
    ar_sys_close(fd);
    return epoll_create1(flags & O_CLOEXEC);
}

static int open_memfd(const struct ar_vfs_entry *entry, const struct ar_vfs_text *text, int flags)
{
    const int fd =
        (int)syscall(SYS_memfd_create, "anyrdma-sysfs", flags & O_CLOEXEC ? MFD_CLOEXEC : 0);

    if (fd < 0)
        return -1;
    if (!store(fd, entry, text) || fchmod(fd, S_ISVTX | 0444)) {
        ar_sys_close(fd);
        return -1;
    }
    fcntl(fd, F_SETFL, O_NOATIME);
    ar_vfs_was_opened = true;
    ar_vfs_mark(fd, true);
    return fd;
}

static int check_open(const struct ar_vfs_node *node, int flags)
{
    if ((flags & O_DIRECTORY) && !node->children)
        return ENOTDIR;
    if (flags & O_PATH)
        return 0;
    if ((flags & O_CREAT) && (flags & O_EXCL))
        return EEXIST;
    if (node->link)
        return ELOOP;
    if ((flags & O_ACCMODE) != O_RDONLY && !node->open)
        return node->children ? EISDIR : EACCES;
    return 0;
}

int ar_vfs_open(const struct ar_vfs_entry *entry, int flags)
{
    const int error = check_open(entry->node, flags);
    struct ar_vfs_text text;

    if (error) {
        errno = error;
        return -1;
    }
    text.length = 0;
    if (flags & O_PATH || entry->node->children)
        return open_memfd(entry, &text, flags);
    if (entry->node->open)
        return entry->node->open(flags);
    return ar_vfs_show(entry, &text) ? open_unreadable(flags) : open_memfd(entry, &text, flags);
}

static ssize_t read_stream(void *fd, char *buffer, size_t size)
{
    return read((int)(intptr_t)fd, buffer, size);
}

static int seek_stream(void *fd, off64_t *offset, int whence)
{
    return (*offset = lseek((int)(intptr_t)fd, *offset, whence)) < 0 ? -1 : 0;
}

static int close_stream(void *fd)
{
    return close((int)(intptr_t)fd);
}

FILE *ar_vfs_open_stream(int fd)
{
    const cookie_io_functions_t calls = {read_stream, NULL, seek_stream, close_stream};
    FILE *stream = fopencookie((void *)(intptr_t)fd, "r", calls);

    if (stream) {
        stream->_fileno = fd;      /* C++'s streams read from fileno() */
        stream->_wide_data = NULL; /* freopen() would follow the poisoned pointer that is here */
    }
    return stream;
}
