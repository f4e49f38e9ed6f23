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

/*
 * A shared mapping of the device's own, which a forked child and a core dump lack, and which
 * mlockall(MCL_FUTURE) does not fill. NULL on failure.
 */
void *ar_map_shared(void *address, size_t size, bool writable, int flags, int fd, uint64_t offset);

/* Set during ar_map_shared(), so that the hook of mmap knows the mapping for ours. */
extern AR_THREAD_LOCAL volatile bool ar_mapping_for_device;

/* Whether it is a memfd that will always have that many bytes. If not, errno is EPROTO. */
bool ar_memfd_holds(int fd, uint64_t size);

/*
 * Maps more of the file that `mapping` shows, elsewhere, and needs no descriptor. The first
 * `old_size` bytes of the old mapping, which may be 0, are gone afterwards. NULL and errno on
 * failure.
 */
void *ar_map_more(void *mapping, size_t old_size, size_t size);

/* Whether `ulimit -v` leaves room for so many more bytes. */
bool ar_has_address_space(size_t size);
