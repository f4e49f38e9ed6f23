/*
 * The calls of libc that close descriptors. They skip the device's own (base/owned_fd.h) and the
 * run's (base/inherited_fd.h), and tell rdma_cm and netlink, whose channels and sockets end here.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/close_range.h>

#include "base/inherited_fd.h"
#include "base/log.h"
#include "base/owned_fd.h"
#include "preload/netlink/socket.h"
#include "preload/rdma_cm.h"
#include "preload/runtime/hook.h"

static bool is_owned(int fd)
{
    return ar_unlikely(ar_owned_fd_find((unsigned int)fd, (unsigned int)fd) >= 0);
}

/* The lowest that must stay open, or -1. */
static int find_kept(unsigned int first, unsigned int last)
{
    return (int)ar_min((unsigned int)ar_owned_fd_find(first, last),
                       (unsigned int)ar_inherited_fd_find(first, last));
}

static void tell_of_close(unsigned int first, unsigned int last)
{
    ar_rdma_cm_close(first, last);
    if (ar_netlink_is_in_use())
        ar_netlink_socket_close(first, last);
}

AR_HOOK(int, close, int fd)
{
    if (ar_unlikely(find_kept((unsigned int)fd, (unsigned int)fd) >= 0))
        return 0;
    tell_of_close((unsigned int)fd, (unsigned int)fd);
    return AR_NEXT(close)(fd);
}

AR_HOOK(int, close_range, unsigned int first, unsigned int last, int flags)
{
    if (!(flags & ~(int)CLOSE_RANGE_UNSHARE))
        tell_of_close(first, last);
    for (int owned; (owned = find_kept(first, last)) >= 0; first = (unsigned int)owned + 1) {
        if ((unsigned int)owned > first &&
            AR_NEXT(close_range)(first, (unsigned int)owned - 1, flags))
            return -1;
        if ((unsigned int)owned == last)
            return 0;
    }
    return AR_NEXT(close_range)(first, last, flags);
}

/* One by one, since this call must succeed on kernels without close_range. */
AR_HOOK(void, closefrom, int first)
{
    first = first < 0 ? 0 : first;
    tell_of_close((unsigned int)first, UINT_MAX);
    for (int owned; (owned = find_kept((unsigned int)first, UINT_MAX)) >= 0; first++)
        while (first < owned)
            AR_NEXT(close)(first++);
    AR_NEXT(closefrom)(first);
}

static bool may_replace(int from, int to)
{
    if (from == to)
        return true;
    if (is_owned(to)) {
        errno = ar_refuse(EBUSY,
                          "the program tried to replace descriptor %d, which the device uses", to);
        return false;
    }
    if (fcntl(from, F_GETFD) >= 0)
        tell_of_close((unsigned int)to, (unsigned int)to);
    return true;
}

AR_HOOK(int, dup2, int from, int to)
{
    return may_replace(from, to) ? AR_NEXT(dup2)(from, to) : -1;
}

AR_HOOK(int, dup3, int from, int to, int flags)
{
    return may_replace(from, to) ? AR_NEXT(dup3)(from, to, flags) : -1;
}
