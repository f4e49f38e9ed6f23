/* Registered memory after its keys were checked. Valid until the thread leaves its engine. */
#pragma once

#include "base/copy.h"
#include "core/memory/keys.h"

struct ar_span {
    char *data;
    uint32_t length;
    uint32_t special; /* IBV_ACCESS_ON_DEMAND, AR_KEY_NULL or AR_KEY_REMAPPED: not for plain use */
};

struct ar_buffer {
    uint32_t count;
    uint32_t special; /* of all spans together, and AR_KEY_WATCHED if any of their keys has it */
    uint64_t length;
    struct ar_span spans[AR_MAX_SGE];
};

static inline struct ar_span ar_span_of(uint32_t key_flags, uint64_t va, uint32_t length)
{
    return (struct ar_span){(char *)(uintptr_t)va, length,
                            key_flags & (IBV_ACCESS_ON_DEMAND | AR_KEY_NULL)};
}

static inline void ar_buffer_set(struct ar_buffer *buffer, struct ar_span span)
{
    buffer->count = 1;
    buffer->special = span.special;
    buffer->length = span.length;
    buffer->spans[0] = span;
}

/* Whether the buffer is one piece of ordinary memory, at spans[0].data. */
static inline bool ar_buffer_is_simple(const struct ar_buffer *buffer)
{
    return buffer->count == 1 && !buffer->special;
}

/*
 * For a key with AR_KEY_REMAPPED or AR_KEY_WATCHED. A span with a lost page gets the first flag,
 * and fails any copy. Returns the second if the key has it.
 */
uint32_t ar_span_locate(struct ar_device *device, struct ar_span *span, uint32_t key,
                        uint32_t flags);

/* Checks a scatter or gather list. Returns the first element that fails, or NULL. */
AR_INLINE const struct ibv_sge *ar_buffer_resolve(struct ar_device *device,
                                                  struct ar_buffer *buffer,
                                                  const struct ibv_sge *list, uint32_t count,
                                                  uint32_t pd_id, uint32_t access)
{
    uint32_t spans = 0;
    uint32_t special = 0;
    uint64_t length = 0;

    for (const struct ibv_sge *sge = list; sge < list + count; sge++) {
        if (ar_unlikely(!sge->length))
            continue;
        /* A region's record changes only after its key is closed and all engines were left. */
        const struct ar_key_record *record = ar_key_record(&device->key_view, sge->lkey);
        if (ar_unlikely(ar_load_acquire(&record->key) != sge->lkey || !sge->lkey))
            return sge;

        const uint32_t flags = ar_load_relaxed(&record->flags);
        const uint64_t iova = ar_load_relaxed(&record->iova);
        if (ar_unlikely(
                ar_load_relaxed(&record->pd_id) != pd_id ||
                (flags & (access | AR_KEY_WINDOW)) != access ||
                !ar_range_within(sge->addr, sge->length, iova, ar_load_relaxed(&record->length))))
            return sge;
        buffer->spans[spans] =
            ar_span_of(flags, ar_load_relaxed(&record->va) + (sge->addr - iova), sge->length);
        if (ar_unlikely(flags & (AR_KEY_REMAPPED | AR_KEY_WATCHED)))
            special |= ar_span_locate(device, &buffer->spans[spans], sge->lkey, flags);
        special |= buffer->spans[spans++].special;
        length += sge->length;
    }
    buffer->count = spans;
    buffer->special = special;
    buffer->length = length;
    return NULL;
}

/* The records of the lkeys that a QP used last, which spares working out where each is. */
struct ar_key_hints {
    const struct ar_key_record *records[8];
    const struct ar_key_view *view;
};

static inline void ar_key_hints_init(struct ar_key_hints *hints, const struct ar_device *device)
{
    static const struct ar_key_record none;

    hints->view = &device->key_view;
    for (size_t i = 0; i < ar_countof(hints->records); i++)
        hints->records[i] = &none;
}

/* Finds an element in ordinary memory. False for any other, which needs ar_buffer_resolve(). */
AR_INLINE bool ar_sge_locate(struct ar_key_hints *hints, const struct ibv_sge *sge, uint32_t pd_id,
                             bool writes, char **data)
{
    const uint32_t key = sge->lkey;
    const uint64_t tag = ar_key_tag(key, pd_id);
    const size_t hint = (key >> 8) % ar_countof(hints->records);
    const struct ar_key_record *record = hints->records[hint];

    if (ar_unlikely(ar_load_acquire(&record->local_tags[writes]) != tag)) {
        hints->records[hint] = record = ar_key_record(hints->view, key);
        if (ar_load_acquire(&record->local_tags[writes]) != tag)
            return false;
    }
    /* The rest of the record changes only after its key is closed and all engines were left. */
    const uint64_t offset = sge->addr - ar_load_stable(&record->iova);
    *data = (char *)(uintptr_t)(ar_load_stable(&record->va) + offset);
    return ar_likely(ar_range_within(offset, sge->length, 0, ar_load_stable(&record->length)));
}

/* memcpy for inline data, which is usually tiny, and in which a fault is the program's own. */
AR_INLINE void ar_copy(void *to, const void *from, size_t length)
{
    if (length >= 8 && length <= 16) {
        memcpy(to, from, 8);
        memcpy((char *)to + length - 8, (const char *)from + length - 8, 8);
    } else {
        memmove(to, from, length);
    }
}

bool ar_buffer_gather_slow(const struct ar_buffer *buffer, uint64_t offset, void *to,
                           size_t length);
bool ar_buffer_scatter_slow(const struct ar_buffer *buffer, uint64_t offset, const void *from,
                            size_t length);

/* The range must lie in the buffer. False if a page cannot be reached. */
AR_INLINE bool ar_buffer_gather(const struct ar_buffer *buffer, uint64_t offset, void *to,
                                size_t length)
{
    if (ar_unlikely(!ar_buffer_is_simple(buffer)))
        return ar_buffer_gather_slow(buffer, offset, to, length);
    return ar_copy_out(to, buffer->spans[0].data + offset, length);
}

AR_INLINE bool ar_buffer_scatter(const struct ar_buffer *buffer, uint64_t offset, const void *from,
                                 size_t length)
{
    if (ar_unlikely(!ar_buffer_is_simple(buffer)))
        return ar_buffer_scatter_slow(buffer, offset, from, length);
    return ar_copy_in(buffer->spans[0].data + offset, from, length);
}

/* Stores the buffer's first bytes as one ar_copy_in() would, also where a word spans two spans. */
bool ar_buffer_store(const struct ar_buffer *buffer, char *to, size_t length);

AR_INLINE void ar_copy_sge(struct ibv_sge *to, const struct ibv_sge *from)
{
    to->addr = ar_load_narrow(from->addr);
    to->length = ar_load_narrow(from->length);
    to->lkey = ar_load_narrow(from->lkey);
}

AR_INLINE void ar_copy_sges(struct ibv_sge *to, const struct ibv_sge *from, uint32_t count)
{
    if (ar_likely(count == 1))
        ar_copy_sge(to, from);
    else
        for (uint32_t i = 0; i < count; i++)
            ar_copy_sge(&to[i], &from[i]);
}
