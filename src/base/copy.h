/*
 * Copies to and from registered memory. Each returns false if it met a page that cannot be reached,
 * and has then copied an unknown part.
 */
#pragma once

#include "base/fault.h"

#define AR_WORD sizeof(uint64_t)

bool ar_copy_in_any(void *to, const void *from, size_t length);
bool ar_copy_out_any(void *to, const void *from, size_t length);
bool ar_copy_mapped_any(void *to, const void *from, size_t length, bool stores);

#ifdef AR_RISKY
/* One word, or a few aligned ones: most small messages. */
AR_INLINE bool ar_is_few_words(const void *aligned, size_t length)
{
    return !((length - AR_WORD) & ~(AR_CACHE_LINE - AR_WORD)) &&
           (uintptr_t)aligned % AR_WORD == 0 && !ar_fault_thread.reblocked;
}

AR_INLINE bool ar_copy_few_words(void *to, const void *from, size_t length)
{
    size_t at = 0; /* in rcx, which a fault clears */
    uint64_t word;

    __asm__ volatile(AR_RISKY("movq (%3,%0), %1\n\tmovq %1, (%2,%0)\n\t"
                              "addq $8, %0\n\tcmpq %4, %0\n\tjb 1b")
                     : "+&c"(at), "=&r"(word)
                     : "r"(to), "r"(from), "r"(length)
                     : "memory", "cc");
    return ar_likely(at);
}
#endif

/*
 * Stores as an adapter does: an aligned word of 4 or 8 bytes changes at once, and whoever sees the
 * last word or the last byte sees all. Programs spin on either.
 */
AR_INLINE bool ar_copy_in(void *to, const void *from, size_t length)
{
#ifdef AR_RISKY
    if (ar_likely(ar_is_few_words(to, length)))
        return ar_copy_few_words(to, from, length);
#endif
    return ar_copy_in_any(to, from, length);
}

/* Loads each aligned word at once. Where both sides are aligned alike, it is ar_copy_in(). */
AR_INLINE bool ar_copy_out(void *to, const void *from, size_t length)
{
#ifdef AR_RISKY
    if (ar_likely(ar_is_few_words(from, length)))
        return ar_copy_few_words(to, from, length);
#endif
    return ar_copy_out_any(to, from, length);
}

/* ar_copy_in() if `stores`, else ar_copy_out(), tuned for a direct copy between two regions. */
AR_INLINE bool ar_copy_mapped(void *to, const void *from, size_t length, bool stores)
{
#ifdef AR_RISKY
    if (ar_likely(ar_is_few_words(stores ? to : from, length)))
        return ar_copy_few_words(to, from, length);
#endif
    return ar_copy_mapped_any(to, from, length, stores);
}

/* Whether every page of the range can be read now. */
bool ar_copy_probe(const void *from, size_t length);

/*
 * Whether the CPU's string instruction, which libc and the kernel copy with, keeps words whole. On
 * AMD's Zen 3 it goes byte by byte, at a twentieth of its speed, when the destination's place in
 * its page is just past the source's.
 */
static inline bool ar_string_copy_keeps_words(uintptr_t to, uintptr_t from)
{
    return (to - from) % AR_WORD == 0 && (to - from - 1) % 4096 >= AR_CACHE_LINE - 1;
}
