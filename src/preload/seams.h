/* Adoption (core/memory/adopt.h) splits a mapping, and mremap cannot grow one across the seams. */
#pragma once

#include <stddef.h>

/*
 * Does what mremap would have done with one mapping, after it has failed with EFAULT. The lengths
 * are whole pages. Any range but one of plain private memory fails as before.
 */
void *ar_remap_across_seams(char *old, size_t old_length, size_t length, int flags, void *target);
