/* What --chaos puts into memory whose contents are undefined. */
#pragma once

#include "core/memory/buffer.h"

#define AR_POISON 0xdb

/* Fills its first bytes, as far as their pages can be reached. */
void ar_chaos_poison(const struct ar_buffer *buffer, uint64_t length);
