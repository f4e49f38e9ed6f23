/* Anonymous shared memory that can be handed to another process. */
#pragma once

#include "base/compiler.h"

/* A zero-filled memfd whose size is sealed, so no mapping of it can fault. -1 and errno if not. */
int ar_memfd_create(const char *name, uint64_t size);

/*
 * Maps a memfd, which may come from a peer: it must be sealed against shrinking and hold `size`
 * bytes. Forked children do not inherit the mapping. NULL and errno on failure.
 */
void *ar_memfd_map(int fd, size_t size, bool writable);

/* A shared mapping of the device's own, which a forked child lacks. NULL on failure. */
void *ar_map_shared(void *address, size_t size, bool writable, int flags, int fd, uint64_t offset);

/* Set during ar_map_shared(), so that the hook of mmap knows the mapping for ours. */
extern AR_THREAD_LOCAL volatile bool ar_mapping_for_device;
