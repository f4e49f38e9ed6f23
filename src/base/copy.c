#include "base/copy.h"

#include <string.h>

enum {
    STRING_BYTES = 1024, /* below this, libc copies with vectors */
};

typedef uint16_t loose_16 __attribute__((aligned(1), may_alias));
typedef uint32_t loose_32 __attribute__((aligned(1), may_alias));
typedef uint64_t loose_64 __attribute__((aligned(1), may_alias));
typedef uint64_t loose_128 __attribute__((vector_size(16), aligned(1), may_alias));

/* Volatile, so that the compiler neither splits the access nor makes a memcpy of the loop. */
#define MOVE(type, to, from) (*(volatile type *)(to) = *(const volatile type *)(from))

/* `length` is a multiple of a word. Words stay whole on each side that is aligned. */
AR_INLINE void move_words(char *to, const char *from, size_t length)
{
    size_t at = 0;

    if (length > 4 * AR_WORD &&
        (length < STRING_BYTES || ar_string_copy_keeps_words((uintptr_t)to, (uintptr_t)from)) &&
        ((uintptr_t)to | (uintptr_t)from) % AR_WORD == 0) {
        /* AddressSanitizer's memmove goes byte by byte. */
        if ((uintptr_t)to - (uintptr_t)from + length < 2 * length)
            memmove(to, from, length);
        else
            memcpy(to, from, length);
        return;
    }
    for (; at + 32 <= length; at += 32) {
        MOVE(loose_128, to + at, from + at);
        MOVE(loose_128, to + at + 16, from + at + 16);
    }
    for (; at < length; at += AR_WORD)
        MOVE(loose_64, to + at, from + at);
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
    /* No machine has smaller pages. */
    for (size_t at = 0; at < length; at += 4096)
        (void)bytes[at];
    if (length)
        (void)bytes[length - 1];
}

bool ar_copy_probe(const void *from, size_t length)
{
    return ar_try((void *)from, from, length, NULL, touch);
}
