#include "base/copy.h"

#include <string.h>

enum {
    /*
     * From about a KiB on, libc copies with the string instruction. That is the fastest for a long
     * copy, but slow for a fragment of a ring, which lies in the cache of another core.
     */
    SHORT_BYTES = 1024,
    LONG_BYTES = 16 << 10,
    AHEAD_BYTES = 1024,
};

typedef uint16_t loose_16 __attribute__((aligned(1), may_alias));
typedef uint32_t loose_32 __attribute__((aligned(1), may_alias));
typedef uint64_t loose_64 __attribute__((aligned(1), may_alias));
typedef uint64_t loose_256 __attribute__((vector_size(32), aligned(1), may_alias));

/* Volatile, so that the compiler neither splits the access nor makes a memcpy of the loop. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a type cannot have them */
#define MOVE(type, to, from) (*(volatile type *)(to) = *(const volatile type *)(from))

AR_INLINE void move_vectors(char *to, const char *from, size_t length)
{
    size_t at = 0;

    for (; at + AR_CACHE_LINE <= length; at += AR_CACHE_LINE) {
        /* Not past the end, where another core may be at work. */
        if (at + AHEAD_BYTES < length) {
            __builtin_prefetch(from + at + AHEAD_BYTES);
            ar_prefetch_for_writing(to + at + AHEAD_BYTES);
        }
        MOVE(loose_256, to + at, from + at);
        MOVE(loose_256, to + at + 32, from + at + 32);
    }
    for (; at < length; at += AR_WORD)
        MOVE(loose_64, to + at, from + at);
}

#if defined(__x86_64__)
__attribute__((target("avx2"))) static void move_by_avx2(char *to, const char *from, size_t length)
{
    move_vectors(to, from, length);
}
#endif

/* `length` is a multiple of a word. Words stay whole on each side that is aligned. */
AR_INLINE void move_words(char *to, const char *from, size_t length)
{
    const uintptr_t distance = (uintptr_t)to - (uintptr_t)from;

    if (distance < length) {
        /* A request within one process may overlap its own source. */
        while (length) {
            length -= AR_WORD;
            MOVE(loose_64, to + length, from + length);
        }
    } else if (distance % AR_WORD == 0 && -distance >= length &&
               (length < SHORT_BYTES ||
                (length >= LONG_BYTES &&
                 ar_string_copy_keeps_words((uintptr_t)to, (uintptr_t)from)))) {
        memcpy(to, from, length); /* not memmove, which under AddressSanitizer goes byte by byte */
#if defined(__x86_64__)
    } else if (__builtin_cpu_supports("avx2")) {
        move_by_avx2(to, from, length);
#endif
    } else {
        move_vectors(to, from, length);
    }
}

/* In ascending order, in the largest pieces that are aligned in `to`. Each store releases. */
AR_INLINE void store_pieces(char *to, const char *from, size_t length)
{
    for (size_t size; length; to += size, from += size, length -= size) {
        if (length >= 8 && (uintptr_t)to % 8 == 0) {
            ar_store_release((_Atomic uint64_t *)to, *(const volatile loose_64 *)from);
            size = 8;
        } else if (length >= 4 && (uintptr_t)to % 4 == 0) {
            ar_store_release((_Atomic uint32_t *)to, *(const volatile loose_32 *)from);
            size = 4;
        } else if (length >= 2 && (uintptr_t)to % 2 == 0) {
            ar_store_release((_Atomic uint16_t *)to, *(const volatile loose_16 *)from);
            size = 2;
        } else {
            ar_store_release((_Atomic char *)to, *from);
            size = 1;
        }
    }
}

static void store(void *destination, const void *source, size_t length, void *unused)
{
    char *to = destination;
    const char *from = source;
    size_t done = 0;

    (void)unused;
    if (length >= 2 * AR_WORD) {
        const size_t head = -(uintptr_t)to % AR_WORD;

        done = head + ar_align_down(length - head, AR_WORD) - AR_WORD;
        store_pieces(to, from, head);
        move_words(to + head, from + head, done - head);
    }
    store_pieces(to + done, from + done, length - done);
}

/* Fewer than eight bytes at an end of the range, which may hold an aligned word of four. */
static void load_edge(char *to, const char *from, size_t length)
{
    for (size_t at = 0; at < length; at++) {
        if (length - at >= 4 && (uintptr_t)(from + at) % 4 == 0) {
            MOVE(loose_32, to + at, from + at);
            at += 3;
        } else {
            to[at] = from[at];
        }
    }
}

static void load(void *destination, const void *source, size_t length, void *unused)
{
    char *to = destination;
    const char *from = source;
    const size_t head = ar_min(-(uintptr_t)from % AR_WORD, length);
    const size_t done = head + ar_align_down(length - head, AR_WORD);

    (void)unused;
    load_edge(to, from, head);
    move_words(to + head, from + head, done - head);
    load_edge(to + done, from + done, length - done);
}

static void store_by_string(void *to, const void *from, size_t length, void *unused)
{
    const size_t body = length - AR_WORD;

    (void)unused;
    memcpy(to, from, body);
    store_pieces((char *)to + body, (const char *)from + body, AR_WORD);
}

bool ar_copy_mapped_any(void *to, const void *from, size_t length, bool stores)
{
    const uintptr_t distance = (uintptr_t)to - (uintptr_t)from;

    if (length && ((uintptr_t)to | length) % AR_WORD == 0 && distance >= length &&
        -distance >= length && ar_string_copy_keeps_words((uintptr_t)to, (uintptr_t)from))
        return ar_try(to, from, length, NULL, store_by_string);
    return stores ? ar_copy_in_any(to, from, length) : ar_copy_out_any(to, from, length);
}

bool ar_copy_in_any(void *to, const void *from, size_t length)
{
    return ar_try(to, from, length, NULL, store);
}

bool ar_copy_out_any(void *to, const void *from, size_t length)
{
    const bool aligned_alike = ((uintptr_t)to - (uintptr_t)from) % AR_WORD == 0;

    return ar_try(to, from, length, NULL, aligned_alike ? store : load);
}

static void touch(void *to, const void *from, size_t length, void *unused)
{
    const volatile char *bytes = from;

    (void)to;
    (void)unused;
    /* 4096 bytes is the smallest page size, so this touches every page. */
    for (size_t at = 0; at < length; at += 4096)
        (void)bytes[at];
    if (length)
        (void)bytes[length - 1];
}

bool ar_copy_probe(const void *from, size_t length)
{
    return ar_try((void *)from, from, length, NULL, touch);
}
