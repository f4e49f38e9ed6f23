/* A library's registration cache, as cache_check.c uses it. Failures exit. */
#pragma once

#include <stddef.h>
#include <stdint.h>

void open_cache(void);
/* Registers the range, lets go of it, and returns the key that it had. */
uint64_t cached_key(void *start, size_t size);
