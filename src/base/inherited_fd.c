#include "base/inherited_fd.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/sys.h"

enum {
    /* Clear of the numbers that scripts choose, and of those that bash takes for itself. */
    LOWEST_NUMBER = 400,
};

static struct {
    _Atomic int fd; /* 0 if there is none */
    uint64_t device;
    uint64_t inode;
} files[AR_INHERITED_COUNT];

void ar_inherited_fds_read(void)
{
    static _Atomic bool has_read;
    char *text = atomic_exchange(&has_read, true) ? NULL : secure_getenv(AR_INHERITED_VARIABLE);

    for (enum ar_inherited which = 0; text && which < AR_INHERITED_COUNT; which++) {
        const int fd = (int)strtol(text, &text, 10);

        files[which].device = strtoull(text, &text, 10);
        files[which].inode = strtoull(text, &text, 10);
        files[which].fd = fd;
    }
}

struct ar_phrase ar_inherited_fds_describe(void)
{
    struct ar_phrase value = {""};

    for (enum ar_inherited which = 0; which < AR_INHERITED_COUNT; which++)
        ar_append(value.text, "%s%d %" PRIu64 " %" PRIu64, which ? " " : "", files[which].fd,
                  files[which].device, files[which].inode);
    return value;
}

bool ar_inherited_fd_keep(enum ar_inherited which, int fd, bool survives_exec)
{
    struct rlimit limit;
    struct stat status;

    if (syscall(SYS_fstat, fd, &status) || getrlimit(RLIMIT_NOFILE, &limit))
        return false;

    const int kept = fcntl(fd, survives_exec ? F_DUPFD : F_DUPFD_CLOEXEC,
                           (int)ar_min(limit.rlim_cur / 2, LOWEST_NUMBER));
    if (kept < 0)
        return false;
    ar_sys_close(fd);
    files[which].device = status.st_dev;
    files[which].inode = status.st_ino;
    files[which].fd = kept;
    return true;
}

int ar_inherited_fd(enum ar_inherited which)
{
    const int saved_errno = errno;
    const int fd = files[which].fd;
    struct stat status;
    const bool is_there = fd > 0 && !syscall(SYS_fstat, fd, &status) &&
                          status.st_dev == files[which].device &&
                          status.st_ino == files[which].inode;

    errno = saved_errno;
    return is_there ? fd : -1;
}

int ar_inherited_fd_find(unsigned int first, unsigned int last)
{
    unsigned int lowest = UINT32_MAX;

    for (enum ar_inherited which = 0; which < AR_INHERITED_COUNT; which++) {
        const unsigned int fd = (unsigned int)files[which].fd;

        if (fd && fd >= first && fd <= last && fd < lowest && ar_inherited_fd(which) >= 0)
            lowest = fd;
    }
    return (int)lowest;
}
