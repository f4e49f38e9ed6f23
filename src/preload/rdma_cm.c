/* Emulates the kernel's rdma_cm device, beneath the system's own librdmacm. */
#include "preload/rdma_cm.h"

#include <stdlib.h>
#include <sys/sysmacros.h>

#include "base/sys.h"
#include "cm/cm.h"
#include "preload/netlink/serve.h"
#include "preload/runtime/start.h"
#include "preload/runtime/wrapper.h"

enum {
    MISC_MAJOR = 10,
    DEFAULT_MINOR = 121,
};

static _Atomic bool ever_opened;

int ar_rdma_cm_open(int flags)
{
    ever_opened = true;
    return AR_UNCANCELLED(ar_cm_open(ar_preload_device(0)->config.host, flags));
}

void ar_rdma_cm_close(unsigned int first, unsigned int last)
{
    if (ever_opened)
        (void)AR_UNCANCELLED((ar_cm_close(ar_preload_device(0)->config.host, first, last), 0));
}

/* Where the kernel has the device too, librdmacm insists on the number that netlink tells it. */
dev_t ar_rdma_cm_device_number(void)
{
    const int saved_errno = errno;
    const int fd = ar_sys_open("/sys/class/misc/rdma_cm/dev", O_RDONLY);
    dev_t number = makedev(MISC_MAJOR, DEFAULT_MINOR);
    char text[32] = "";
    char *rest;

    if (fd >= 0 && ar_sys_read(fd, text, sizeof(text) - 1) > 0) {
        const unsigned long major_number = strtoul(text, &rest, 10);

        if (*rest == ':')
            number = makedev(major_number, strtoul(rest + 1, NULL, 10));
    }
    ar_sys_close(fd);
    errno = saved_errno;
    return number;
}

/* The kernel refuses writes to an event channel's descriptor, which are librdmacm's commands. */
AR_HOOK(ssize_t, write, int fd, const void *data, size_t size)
{
    const int saved_errno = errno;
    ssize_t result = AR_NEXT(write)(fd, data, size);

    if (ar_netlink_may_be_request(result))
        return ar_netlink_send(fd, &(struct iovec){(void *)data, size}, 1, saved_errno);
    if (ar_likely(result >= 0) || (errno != EINVAL && errno != EBADF) || !ever_opened)
        return result;
    result = ar_cm_write(ar_preload_device(0)->config.host, fd, data, size);
    if (result >= 0)
        errno = saved_errno;
    return result;
}
