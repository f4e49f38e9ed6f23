/*
 * The data of --verify: bytes that follow from a key, on hosts of either byte order, so that a
 * message that is stale, shifted or torn stands out.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

void ar_pattern_fill(void *bytes, size_t length, uint64_t key);

/* The offset of the first byte that is wrong, or `length`. */
size_t ar_pattern_check(const void *bytes, size_t length, uint64_t key);
