/* The atomic operations, on a word of registered memory that may be gone. */
#pragma once

#include "base/fault.h"
#include "core/device/verbs.h"

bool ar_atomic_apply_any(uint8_t opcode, void *word, uint64_t compare_add, uint64_t swap,
                         uint64_t *original);

/* Applies an atomic opcode to an aligned word, and gives what it held. False after a fault. */
AR_INLINE bool ar_atomic_apply(uint8_t opcode, void *word, uint64_t compare_add, uint64_t swap,
                               uint64_t *original)
{
#ifdef AR_RISKY
    uint32_t applied = 1;

    if (ar_likely(opcode != AR_WR_ATOMIC_WRITE && !ar_fault_thread.reblocked)) {
        if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
            __asm__ volatile(AR_RISKY("lock xaddq %1, (%2)")
                             : "+c"(applied), "+r"(compare_add)
                             : "r"(word)
                             : "memory", "cc");
        else
            __asm__ volatile(AR_RISKY("lock cmpxchgq %3, (%2)")
                             : "+c"(applied), "+a"(compare_add)
                             : "r"(word), "r"(swap)
                             : "memory", "cc");
        *original = compare_add;
        return applied;
    }
#endif
    return ar_atomic_apply_any(opcode, word, compare_add, swap, original);
}
