/*
 * Ethernet's CRC-32, as a bare register: callers invert it at the start and at the end. It is here
 * rather than from a library so that the preloaded library needs none, and so that a payload is
 * copied and summed in one pass.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint32_t ar_crc32(uint32_t crc, const void *data, size_t length);

/* The CRC is that of the copy, even if `from` changes meanwhile. */
uint32_t ar_crc32_copy(uint32_t crc, void *to, const void *from, size_t length);

/* Registers are polynomials modulo the CRC's. One more zero byte multiplies by x^8. */
uint32_t ar_crc32_multiply(uint32_t a, uint32_t b);
uint32_t ar_crc32_x_to_the(int64_t exponent);

/* Every way that this CPU has, slowest first. `to` may be NULL. */
typedef uint32_t ar_crc32_method(uint32_t crc, uint8_t *to, const uint8_t *from, size_t length);
size_t ar_crc32_methods(ar_crc32_method *const **list);
