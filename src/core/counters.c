#include "core/counters.h"

#include "core/engine.h"

static _Atomic uint64_t outside_engines[AR_COUNTER_COUNT];

const char *ar_counter_name(enum ar_counter counter)
{
#define AR_COUNTER_NAME(id, name, meaning) #name,
    static const char *const names[] = {AR_COUNTERS(AR_COUNTER_NAME)};
#undef AR_COUNTER_NAME

    return names[counter];
}

uint64_t ar_counter_read(enum ar_counter counter)
{
    uint64_t total = ar_load_relaxed(&outside_engines[counter]);
    const struct ar_engine *engine;

    for (uint32_t slot = 0; (engine = ar_engine_at(slot)); slot++)
        total += ar_load_relaxed(&engine->counters[counter]);
    return total;
}

void ar_counter_add(enum ar_counter counter, uint64_t amount)
{
    atomic_fetch_add_explicit(&outside_engines[counter], amount, memory_order_relaxed);
}

void ar_counters_forget(void)
{
    for (enum ar_counter counter = 0; counter < AR_COUNTER_COUNT; counter++)
        outside_engines[counter] = 0;
}
