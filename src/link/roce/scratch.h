/* Large buffers for a moment's use. A program's thread may have too small a stack for them. */
#pragma once

enum {
    AR_SCRATCH_BYTES = 272 * 1024,
};

/* Aligned to a cache line. NULL if memory has run out. */
void *ar_scratch_take(void);
void ar_scratch_return(void *buffer);
