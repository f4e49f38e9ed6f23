/*
 * Registered memory that knows what it should hold. A buffer starts full of a pattern that its
 * seed fixes, so a peer can tell what any part of it holds. A shadow copy records what the case
 * expects; every byte, and a guard on each side, is compared with it when the case ends.
 */
#pragma once

#include "case.h"
#include "qp.h"

struct buffer {
    uint8_t *bytes;
    uint8_t *shadow;
    size_t size;
    size_t guard;
    uint64_t seed;
    struct ibv_mr *mr;
    struct buffer *next;
};

/* Writes the bytes of pattern `seed` from position `start` on. */
void write_pattern(uint8_t *bytes, size_t length, uint64_t seed, size_t start);
#define CHECK_PATTERN(...) AT(check_pattern(__VA_ARGS__))
void check_pattern(const uint8_t *bytes, size_t length, uint64_t seed, size_t start);

uint8_t *map_pages(size_t size);
/* Page-aligned and registered with FULL_ACCESS. */
struct buffer *new_buffer(size_t size);
/* Page-aligned and not yet registered. */
struct buffer *plain_buffer(size_t size);
/* Over the case's own memory, which has `guard` more bytes on each side. */
struct buffer *buffer_over(uint8_t *bytes, size_t size, size_t guard);
/* Registers all of the buffer, in place of any earlier region. */
void register_buffer(struct buffer *buffer, unsigned access);
/* Stops checking the buffer, before the case frees its memory. */
void forget_buffer(struct buffer *buffer);

struct ibv_sge sge_of(const struct buffer *buffer, size_t offset, size_t length);
struct remote remote_of(const struct buffer *buffer);
struct remote exchange_remote(struct remote mine);

/* The range should come to hold what pattern `seed` has from position `start` on. */
void expect_bytes(struct buffer *buffer, size_t offset, size_t length, uint64_t seed, size_t start);
void expect_word(struct buffer *buffer, size_t offset, uint64_t value);
/* Whatever the range holds now is right. */
void accept_bytes(struct buffer *buffer, size_t offset, size_t length);
/* The process itself writes. */
void store_bytes(struct buffer *buffer, size_t offset, size_t length, uint64_t seed, size_t start);
void store_word(struct buffer *buffer, size_t offset, uint64_t value);
uint64_t load_word(const struct buffer *buffer, size_t offset);

#define VERIFY(buffer) AT(verify(buffer))
#define VERIFY_RANGE(...) AT(verify_range(__VA_ARGS__))
void verify(const struct buffer *buffer);
void verify_range(const struct buffer *buffer, size_t offset, size_t length);
void verify_all_buffers(void);
