#include "core/buffer.h"

#include <sys/uio.h>

#include "base/maps.h"
#include "base/sys.h"

/* The program may unmap on-demand pages at any time, so the kernel copies, and reports a fault. */
static bool copy_on_demand(char *region, char *other, size_t length, bool into_region)
{
    const struct iovec local = {other, length};
    const struct iovec remote = {region, length};
    const long copied = syscall(into_region ? SYS_process_vm_writev : SYS_process_vm_readv,
                                getpid(), &local, 1L, &remote, 1L, 0L);

    if (copied >= 0 || errno == EFAULT)
        return copied == (long)length;
    /* The call is forbidden here. Checking first is the next best thing. */
    if (ar_maps_populate((uintptr_t)region, length, into_region))
        return false;
    memmove(into_region ? region : other, into_region ? other : region, length);
    return true;
}

static bool copy_span(const struct ar_span *span, uint64_t offset, char *other, size_t length,
                      bool into_span)
{
    if (span->special & AR_KEY_NULL) {
        if (!into_span)
            memset(other, 0, length);
        return true;
    }
    char *data = span->data + offset;
    if (span->special)
        return copy_on_demand(data, other, length, into_span);
    memmove(into_span ? data : other, into_span ? other : data, length);
    return true;
}

static bool copy_buffer(const struct ar_buffer *buffer, uint64_t offset, char *other, size_t length,
                        bool into_buffer)
{
    for (const struct ar_span *span = buffer->spans; length; span++) {
        if (offset >= span->length) {
            offset -= span->length;
            continue;
        }
        const size_t piece = ar_min(length, span->length - offset);
        if (!copy_span(span, offset, other, piece, into_buffer))
            return false;
        other += piece;
        length -= piece;
        offset = 0;
    }
    return true;
}

bool ar_buffer_gather_slow(const struct ar_buffer *buffer, uint64_t offset, void *to, size_t length)
{
    return copy_buffer(buffer, offset, to, length, false);
}

bool ar_buffer_scatter_slow(const struct ar_buffer *buffer, uint64_t offset, const void *from,
                            size_t length)
{
    return copy_buffer(buffer, offset, (char *)from, length, true);
}
