#include "core/memory/buffer.h"

#include "base/maps.h"
#include "core/memory/backing.h"

uint32_t ar_span_locate(struct ar_device *device, struct ar_span *span, uint32_t key,
                        uint32_t flags)
{
    if (flags & AR_KEY_REMAPPED) {
        const uint64_t va = ar_backing_locate(device, key, (uintptr_t)span->data, span->length);

        if (va)
            span->data = (char *)(uintptr_t)va;
        else
            span->special = AR_KEY_REMAPPED;
    }
    return flags & AR_KEY_WATCHED;
}

static bool copy_span(const struct ar_span *span, uint64_t offset, char *other, size_t length,
                      bool into_span)
{
    if (span->special & AR_KEY_REMAPPED)
        return false;
    if (span->special & AR_KEY_NULL) {
        if (!into_span)
            memset(other, 0, length);
        return true;
    }
    char *data = span->data + offset;
    /* A correct program may name on-demand pages that are absent, so spare its debugger a fault. */
    if (span->special && ar_maps_populate((uintptr_t)data, length, into_span))
        return false;
    return into_span ? ar_copy_in(data, other, length) : ar_copy_out(other, data, length);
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

bool ar_buffer_store(const struct ar_buffer *buffer, char *to, size_t length)
{
    const struct ar_span *span = buffer->spans;
    char bounce[1024];

    for (size_t done = 0, span_start = 0, piece; done < length; done += piece) {
        while (done - span_start >= span->length)
            span_start += span++->length;

        const size_t in_span = span_start + span->length - done;
        const bool bounces = span->special || in_span < 2 * AR_WORD;
        piece = !bounces ? in_span : span->special ? sizeof(bounce) : 2 * AR_WORD;
        piece = piece >= length - done ? length - done
                                       : piece - (uintptr_t)(to + done + piece) % AR_WORD;
        if ((bounces && !copy_buffer(buffer, done, bounce, piece, false)) ||
            !ar_copy_in(to + done, bounces ? bounce : span->data + (done - span_start), piece))
            return false;
    }
    return true;
}
