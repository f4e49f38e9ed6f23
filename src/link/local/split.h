/*
 * A large copy by system call, split between both processes. Pinning pages costs the kernel more
 * than copying them, so two cores are nearly twice as fast, and no byte crosses between caches.
 *
 * The leader, who carries out the request, offers it in chunks and takes them from the front. The
 * other process takes them from the back, if it happens to have a thread on another core. So the
 * leader waits only for a chunk that is being copied. A write's last word must land last, and the
 * helper stores that too, since one more system call would cost as much as 32 KiB do.
 */
#pragma once

#include "link/local/process_vm.h"

enum ar_split_result {
    AR_SPLIT_FAILED,
    AR_SPLIT_DONE,
    /* The helper stopped while storing a write's last word. Only a record in the ring can tell. */
    AR_SPLIT_UNCONFIRMED,
};

/* Whether a copy between these addresses can be split. */
bool ar_split_suits(const struct ar_vm_copy *copy, uint32_t length);

/* Like ar_vm_copy() of a whole request. */
enum ar_split_result ar_split_copy(const struct ar_vm_copy *copy, uint32_t length,
                                   const struct ar_split_plan *plan);

/* Copies some of what the peer offers. True if it did. */
bool ar_split_help(struct ar_ring_pair *pair);
