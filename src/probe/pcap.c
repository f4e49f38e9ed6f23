#include "probe/pcap.h"

#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/sys.h"

static const struct {
    uint32_t magic; /* the variant with times in nanoseconds */
    uint16_t version[2];
    uint32_t unused[2];
    uint32_t longest_packet;
    uint32_t link_type; /* LINKTYPE_RAW */
} header = {0xa1b23c4d, {2, 4}, {0, 0}, UINT16_MAX, 101};

static const char *prepare(int fd)
{
    char found[sizeof(header)];
    struct stat status;

    if (syscall(SYS_fstat, fd, &status) || !S_ISREG(status.st_mode))
        return "it is not a regular file";
    /* Only one of the processes that start together may write the header. */
    flock(fd, LOCK_EX);
    const ssize_t size = syscall(SYS_pread64, fd, found, sizeof(found), 0L);
    const bool written = !size && ar_sys_write(fd, &header, sizeof(header)) == sizeof(header);
    const int error = errno;
    flock(fd, LOCK_UN);
    if (size <= 0)
        return written ? NULL : strerror(error);
    if (size != sizeof(header) || memcmp(found, &header, sizeof(header)) != 0)
        return "it holds something other than a capture by anyrdma";
    return NULL;
}

int ar_pcap_open(const char *path, const char **problem)
{
    const int fd = ar_sys_open(path, O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK);

    *problem = fd < 0 ? strerror(errno) : prepare(fd);
    if (!*problem)
        return fd;
    ar_sys_close(fd);
    return -1;
}
