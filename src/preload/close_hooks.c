/* The calls of libc that close descriptors. They skip the device's own (base/owned_fd.h). */
#include <errno.h>
#include <limits.h>

#include "base/log.h"
#include "base/owned_fd.h"
#include "preload/hook.h"

static bool is_owned(int fd)
{
    return ar_unlikely(ar_owned_fd_find((unsigned int)fd, (unsigned int)fd) >= 0);
}

AR_HOOK(int, close, int fd)
{
    return is_owned(fd) ? 0 : AR_NEXT(close)(fd);
}

AR_HOOK(int, close_range, unsigned int first, unsigned int last, int flags)
{
    for (int owned; (owned = ar_owned_fd_find(first, last)) >= 0; first = (unsigned int)owned + 1) {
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
    for (int owned; (owned = ar_owned_fd_find((unsigned int)first, UINT_MAX)) >= 0; first++)
        while (first < owned)
            AR_NEXT(close)(first++);
    AR_NEXT(closefrom)(first);
}

static int refuse_number(int fd)
{
    errno =
        ar_refuse(EBUSY, "the program tried to replace descriptor %d, which the device uses", fd);
    return -1;
}

AR_HOOK(int, dup2, int from, int to)
{
    return from != to && is_owned(to) ? refuse_number(to) : AR_NEXT(dup2)(from, to);
}

AR_HOOK(int, dup3, int from, int to, int flags)
{
    return from != to && is_owned(to) ? refuse_number(to) : AR_NEXT(dup3)(from, to, flags);
}
