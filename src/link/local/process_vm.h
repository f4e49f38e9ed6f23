/*
 * Copies to and from a peer's memory with process_vm_writev and process_vm_readv. The remote iovecs
 * lie in shared memory, so that the owner can invalidate them if we are stopped before the call.
 */
#pragma once

#include "link/local/ring_pair.h"

struct ar_vm_copy {
    struct ar_ring_pair *pair;
    const struct ar_buffer *local;
    uint64_t va; /* the peer's address that matches the start of `local` */
    bool writes; /* to the peer */
    union ar_busy busy;
    /* Asked before each call, once `busy` is up. */
    bool (*is_allowed)(void *argument);
    void *argument;
};

/* Copies a part. If it `ends` a write, its last word lands last. */
bool ar_vm_copy(const struct ar_vm_copy *copy, uint32_t offset, uint32_t length, bool ends);

/* False if the range has an aligned word of 4 bytes at an end, which this kernel might tear. */
bool ar_vm_keeps_words(uint64_t va, uint32_t length);
