#include "core/device/counters.h"

#include "core/device/engine.h"

const char *ar_counter_name(enum ar_counter counter)
{
#define AR_COUNTER_NAME(id, name, meaning) #name,
    static const char *const names[] = {AR_COUNTERS(AR_COUNTER_NAME)};
#undef AR_COUNTER_NAME

    return names[counter];
}

uint64_t ar_counter_read(const struct ar_device *device, enum ar_counter counter)
{
    uint64_t total = ar_load_relaxed(&device->port.counters[counter]);
    const struct ar_engine *engine;

    for (uint32_t slot = 0; (engine = ar_engine_at(device, slot)); slot++)
        total += ar_load_relaxed(&engine->counters[counter]);
    return total;
}
