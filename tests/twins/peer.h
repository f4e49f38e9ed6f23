/* The socket to the other process, and waits that end when that process has failed. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void set_peer(int socket);
void tell(const void *data, size_t size);
void hear(void *data, size_t size);
/* Returns when both processes have come here. */
void meet(void);

/* Stands for work that takes this long. */
void work_us(uint32_t microseconds);

/* How long to wait where a bug shows as a hang. A twin waits longer than any machine is busy. */
static inline uint32_t patience_ms(bool mended)
{
    return mended ? 60000 : 1000;
}

/* Both return false when the time is up. */
bool await_readable(int fd, uint32_t limit_ms);
/* Sleeps between two looks at something, a little longer each time. `slept_us` starts at 0. */
bool doze(uint32_t *slept_us, uint32_t limit_ms);
/* Watches a word that the adapter writes, and returns its new value. */
uint64_t await_change(const uint64_t *word, uint64_t old);
