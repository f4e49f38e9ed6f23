/*
 * Keys that outlive their memory. A region whose heap block is freed gets AR_KEY_WATCHED, so that
 * each later use of it comes past here, also a peer's.
 */
#pragma once

#include "core/device/device.h"
#include "probe/stack/stack.h"

/* After a region was registered, or given other memory. */
void ar_strict_note_region(struct ibv_mr *mr);

/* For the hooks of the heap, on any thread. Whether the block may be a region's: cheap, and safe.
 */
bool ar_strict_may_hold_region(uintptr_t block, size_t size);
/* Such a block has been freed. `serial` is ar_backing_serial() from before that. */
void ar_strict_note_freed(uintptr_t block, size_t size, uint64_t serial);
/* The program has told its allocator never to give pages back, as a registration cache would. */
void ar_strict_note_heap_is_kept(void);

/* Whether ar_strict_check_key() has anything to look at. */
bool ar_strict_is_key_freed(struct ar_device *device, uint32_t key);
/* `user` says what uses the key, and `stack`, which may be NULL, where that was posted. */
void ar_strict_check_key(struct ar_device *device, uint32_t key, const char *user,
                         struct ar_stack *stack);

/* From any thread. */
bool ar_strict_is_mapped(uintptr_t start, uint64_t length);
