#include "core/memory/atomic.h"

#include "base/copy.h"
#include "base/maps.h"

struct atomic {
    uint8_t opcode;
    uint64_t value; /* the operand, and then what the word held */
    uint64_t swap;
};

static void apply(void *target, const void *unused, size_t length, void *argument)
{
    _Atomic uint64_t *word = target;
    struct atomic *atomic = argument;

    (void)unused;
    (void)length;
    if (atomic->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        atomic->value = atomic_fetch_add(word, atomic->value);
    else if (atomic->opcode == AR_WR_ATOMIC_WRITE)
        atomic->value = atomic_exchange(word, atomic->value);
    else
        atomic_compare_exchange_strong(word, &atomic->value, atomic->swap);
}

bool ar_atomic_apply_any(uint8_t opcode, void *word, uint64_t compare_add, uint64_t swap,
                         uint64_t *original)
{
#ifdef __SANITIZE_THREAD__
    /* Its atomics hold a lock while they touch the word. */
    if (ar_maps_populate((uintptr_t)word, AR_WORD, true))
        return false;
#endif
    struct atomic atomic = {opcode, compare_add, swap};

    if (!ar_try(word, word, AR_WORD, &atomic, apply))
        return false;
    *original = atomic.value;
    return true;
}
