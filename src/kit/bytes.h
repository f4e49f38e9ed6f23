/* Big-endian fields, read and written through a cursor. The caller has checked the length. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline void ar_bytes_put(uint8_t **cursor, size_t size, uint64_t value)
{
    while (size--)
        *(*cursor)++ = (uint8_t)(value >> (8 * size));
}

static inline uint64_t ar_bytes_get(const uint8_t **cursor, size_t size)
{
    uint64_t value = 0;

    while (size--)
        value = value << 8 | *(*cursor)++;
    return value;
}
