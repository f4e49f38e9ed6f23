/* What --chaos puts into memory whose contents are undefined. */
#pragma once

#include "core/memory/buffer.h"

#define AR_POISON 0xdb

/* Fills the bytes from `start` to `end`. False if a page cannot be reached. */
bool ar_chaos_poison(const struct ar_buffer *buffer, uint64_t start, uint64_t end);
