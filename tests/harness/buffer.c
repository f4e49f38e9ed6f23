#include "buffer.h"

#include <endian.h>

#include "harness.h"

static struct buffer *buffers;

static uint64_t pattern_word(uint64_t seed, size_t index)
{
    const uint64_t value = (seed * 0x9e3779b97f4a7c15 + index + 1) * 0xd6e8feb86659fd93;

    return value ^ value >> 29;
}

static uint8_t pattern_byte(uint64_t seed, size_t position)
{
    return (uint8_t)(pattern_word(seed, position / 8) >> position % 8 * 8);
}

void write_pattern(uint8_t *bytes, size_t length, uint64_t seed, size_t start)
{
    size_t i = 0;

    for (; i < length && (start + i) % 8; i++)
        bytes[i] = pattern_byte(seed, start + i);
    for (; i + 8 <= length; i += 8) {
        const uint64_t word = htole64(pattern_word(seed, (start + i) / 8));

        memcpy(bytes + i, &word, sizeof(word));
    }
    for (; i < length; i++)
        bytes[i] = pattern_byte(seed, start + i);
}

static void compare(const uint8_t *actual, const uint8_t *expected, size_t length, ptrdiff_t offset)
{
    size_t first = 0;
    size_t last = length - 1;

    if (memcmp(actual, expected, length) == 0)
        return;
    while (first < last && actual[first] == expected[first])
        first++;
    while (last > first && actual[last] == expected[last])
        last--;
    fail("wrong bytes from offset %td to %td: the first is %#x, not %#x", offset + (ptrdiff_t)first,
         offset + (ptrdiff_t)last, actual[first], expected[first]);
}

void check_pattern(const uint8_t *bytes, size_t length, uint64_t seed, size_t start)
{
    uint8_t expected[4096];

    for (size_t done = 0; done < length; done += sizeof(expected)) {
        const size_t part = ar_min(sizeof(expected), length - done);

        write_pattern(expected, part, seed, start + done);
        compare(bytes + done, expected, part, (ptrdiff_t)done);
    }
}

uint8_t *map_pages(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(pages != MAP_FAILED);
    return pages;
}

struct buffer *buffer_over(uint8_t *bytes, size_t size, size_t guard)
{
    static uint64_t made;
    struct buffer *buffer = OWN(calloc(1, sizeof(*buffer) + size + 2 * guard));

    *buffer = (struct buffer){
        .bytes = bytes,
        .shadow = (uint8_t *)(buffer + 1) + guard,
        .size = size,
        .guard = guard,
        .seed = test_seed() << 32 | ++made << 8 | (uint64_t)rank,
        .next = buffers,
    };
    buffers = buffer;
    write_pattern(bytes - guard, guard, ~buffer->seed, 0);
    write_pattern(bytes, size + guard, buffer->seed, 0);
    memcpy(buffer->shadow - guard, bytes - guard, size + 2 * guard);
    return buffer;
}

struct buffer *plain_buffer(size_t size)
{
    return buffer_over(map_pages(size + 2 * dev.page) + dev.page, size, dev.page);
}

struct buffer *new_buffer(size_t size)
{
    struct buffer *buffer = plain_buffer(size);

    register_buffer(buffer, FULL_ACCESS);
    return buffer;
}

void register_buffer(struct buffer *buffer, unsigned access)
{
    if (buffer->mr)
        DESTROY(buffer->mr);
    buffer->mr = OWN(ibv_reg_mr(dev.pd, buffer->bytes, buffer->size, access));
}

void forget_buffer(struct buffer *buffer)
{
    struct buffer **place = &buffers;

    while (*place != buffer)
        place = &(*place)->next;
    *place = buffer->next;
}

struct ibv_sge sge_of(const struct buffer *buffer, size_t offset, size_t length)
{
    return (struct ibv_sge){(uintptr_t)buffer->bytes + offset, (uint32_t)length,
                            buffer->mr ? buffer->mr->lkey : 0};
}

struct remote remote_of(const struct buffer *buffer)
{
    return (struct remote){(uintptr_t)buffer->bytes, buffer->seed,
                           buffer->mr ? buffer->mr->rkey : 0};
}

struct remote exchange_remote(struct remote mine)
{
    struct remote theirs;

    exchange(&mine, &theirs, sizeof(mine));
    return theirs;
}

void expect_bytes(struct buffer *buffer, size_t offset, size_t length, uint64_t seed, size_t start)
{
    CHECK(offset + length <= buffer->size);
    write_pattern(buffer->shadow + offset, length, seed, start);
}

void expect_word(struct buffer *buffer, size_t offset, uint64_t value)
{
    memcpy(buffer->shadow + offset, &value, sizeof(value));
}

void accept_bytes(struct buffer *buffer, size_t offset, size_t length)
{
    memcpy(buffer->shadow + offset, buffer->bytes + offset, length);
}

void store_bytes(struct buffer *buffer, size_t offset, size_t length, uint64_t seed, size_t start)
{
    expect_bytes(buffer, offset, length, seed, start);
    memcpy(buffer->bytes + offset, buffer->shadow + offset, length);
}

void store_word(struct buffer *buffer, size_t offset, uint64_t value)
{
    expect_word(buffer, offset, value);
    memcpy(buffer->bytes + offset, &value, sizeof(value));
}

uint64_t load_word(const struct buffer *buffer, size_t offset)
{
    return __atomic_load_n((const uint64_t *)(buffer->bytes + offset), __ATOMIC_ACQUIRE);
}

void verify(const struct buffer *buffer)
{
    compare(buffer->bytes - buffer->guard, buffer->shadow - buffer->guard,
            buffer->size + 2 * buffer->guard, -(ptrdiff_t)buffer->guard);
}

void verify_range(const struct buffer *buffer, size_t offset, size_t length)
{
    compare(buffer->bytes + offset, buffer->shadow + offset, length, (ptrdiff_t)offset);
}

void verify_all_buffers(void)
{
    for (const struct buffer *buffer = buffers; buffer; buffer = buffer->next)
        verify(buffer);
}
