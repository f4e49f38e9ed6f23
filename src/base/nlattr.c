#include "base/nlattr.h"

#include <stdlib.h>
#include <string.h>

void ar_nl_append(struct ar_nl_buffer *buffer, const void *data, size_t size)
{
    const size_t padded = ar_align_up(size, NLA_ALIGNTO);

    if (!buffer->has_failed && buffer->size + padded > buffer->capacity) {
        const size_t capacity = 2 * (buffer->size + padded);
        char *grown = realloc(buffer->data, capacity);

        buffer->has_failed = !grown;
        if (grown)
            *buffer = (struct ar_nl_buffer){grown, buffer->size, capacity, false};
    }
    if (buffer->has_failed || !size)
        return;
    memset(mempcpy(buffer->data + buffer->size, data, size), 0, padded - size);
    buffer->size += padded;
}

void ar_nl_put(struct ar_nl_buffer *buffer, uint16_t type, const void *data, size_t size)
{
    const struct nlattr header = {(uint16_t)(sizeof(header) + size), type};

    ar_nl_append(buffer, &header, sizeof(header));
    ar_nl_append(buffer, data, size);
}

void ar_nl_put_u8(struct ar_nl_buffer *buffer, uint16_t type, uint8_t value)
{
    ar_nl_put(buffer, type, &value, sizeof(value));
}

void ar_nl_put_u32(struct ar_nl_buffer *buffer, uint16_t type, uint32_t value)
{
    ar_nl_put(buffer, type, &value, sizeof(value));
}

void ar_nl_put_u64(struct ar_nl_buffer *buffer, uint16_t type, uint64_t value)
{
    ar_nl_put(buffer, type, &value, sizeof(value));
}

void ar_nl_put_string(struct ar_nl_buffer *buffer, uint16_t type, const char *text)
{
    ar_nl_put(buffer, type, text, strlen(text) + 1);
}

size_t ar_nl_begin_nest(struct ar_nl_buffer *buffer, uint16_t type)
{
    const size_t start = buffer->size;

    ar_nl_put(buffer, type, NULL, 0);
    return start;
}

void ar_nl_end_nest(struct ar_nl_buffer *buffer, size_t start)
{
    if (!buffer->has_failed)
        ((struct nlattr *)(buffer->data + start))->nla_len = (uint16_t)(buffer->size - start);
}

/* Splits off an item of `length` bytes, of which `header_size` come before its value. */
static bool take(struct ar_nl_span *rest, size_t length, size_t header_size,
                 struct ar_nl_span *value)
{
    const size_t padded = ar_min(ar_align_up(length, NLA_ALIGNTO), rest->size);

    if (length < header_size || length > rest->size)
        return false;
    *value = (struct ar_nl_span){rest->data + header_size, length - header_size};
    *rest = (struct ar_nl_span){rest->data + padded, rest->size - padded};
    return true;
}

bool ar_nl_next(struct ar_nl_span *rest, uint16_t *type, struct ar_nl_span *value)
{
    struct nlattr header;

    if (rest->size < sizeof(header))
        return false;
    memcpy(&header, rest->data, sizeof(header));
    *type = header.nla_type & (uint16_t)NLA_TYPE_MASK;
    return take(rest, header.nla_len, sizeof(header), value);
}

bool ar_nl_next_message(struct ar_nl_span *rest, struct nlmsghdr *header,
                        struct ar_nl_span *payload)
{
    if (rest->size < sizeof(*header))
        return false;
    memcpy(header, rest->data, sizeof(*header));
    return take(rest, header->nlmsg_len, sizeof(*header), payload);
}

struct ar_nl_span ar_nl_find(struct ar_nl_span attributes, uint16_t type)
{
    struct ar_nl_span value;

    for (uint16_t found; ar_nl_next(&attributes, &found, &value);)
        if (found == type)
            return value;
    return (struct ar_nl_span){0};
}

bool ar_nl_get(struct ar_nl_span attributes, uint16_t type, void *value, size_t size)
{
    const struct ar_nl_span found = ar_nl_find(attributes, type);

    if (!found.data || found.size != size)
        return false;
    memcpy(value, found.data, size);
    return true;
}

bool ar_nl_has_string(struct ar_nl_span attributes, uint16_t type, const char *text)
{
    const struct ar_nl_span found = ar_nl_find(attributes, type);

    return found.size == strlen(text) + 1 && !memcmp(found.data, text, found.size);
}
