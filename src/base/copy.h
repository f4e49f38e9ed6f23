/*
 * Copies to and from registered memory. Each returns false if it met a page that cannot be reached,
 * and has then copied an unknown part.
 */
#pragma once

#include "base/compiler.h"

#define AR_WORD sizeof(uint64_t)

/*
 * Stores as an adapter does: an aligned word of 4 or 8 bytes changes at once, and whoever sees the
 * last word or the last byte sees all. Programs spin on either.
 */
bool ar_copy_in(void *to, const void *from, size_t length);

/* Loads each aligned word at once. Where both sides are aligned alike, it is ar_copy_in(). */
bool ar_copy_out(void *to, const void *from, size_t length);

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
