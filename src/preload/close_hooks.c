/* The calls of libc that close descriptors. They pass over the device's own (base/kept.h). */
#include <errno.h>
#include <limits.h>

#include "base/kept.h"
#include "base/log.h"
#include "preload/hook.h"

static bool is_kept(int fd)
{
    return ar_unlikely(ar_kept_find((unsigned int)fd, (unsigned int)fd) >= 0);
}

AR_HOOK(int, close, int fd)
{
    return is_kept(fd) ? 0 : AR_NEXT(close)(fd);
}

AR_HOOK(int, close_range, unsigned int first, unsigned int last, int flags)
{
    for (int kept; (kept = ar_kept_find(first, last)) >= 0; first = (unsigned int)kept + 1) {
        if ((unsigned int)kept > first &&
            AR_NEXT(close_range)(first, (unsigned int)kept - 1, flags))
            return -1;
        if ((unsigned int)kept == last)
            return 0;
    }
    return AR_NEXT(close_range)(first, last, flags);
}

/* One by one, since this call must succeed on kernels without close_range. */
AR_HOOK(void, closefrom, int first)
{
    first = first < 0 ? 0 : first;
    for (int kept; (kept = ar_kept_find((unsigned int)first, UINT_MAX)) >= 0; first++)
        while (first < kept)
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
    return from != to && is_kept(to) ? refuse_number(to) : AR_NEXT(dup2)(from, to);
}

AR_HOOK(int, dup3, int from, int to, int flags)
{
    return from != to && is_kept(to) ? refuse_number(to) : AR_NEXT(dup3)(from, to, flags);
}
