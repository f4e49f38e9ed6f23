/* What a thread does while its polls find nothing: it helps other engines, or yields its core. */
#pragma once

#include "core/device/device.h"

struct ar_idle_state {
    uint32_t empty_polls; /* in a row */
    uint32_t yield_after;
    uint64_t period;
    uint64_t lost_ns; /* time lost in `period` to threads that kept the core */
    uint32_t slow_yields;
    bool slow_alone;  /* recent yields were slow although no other thread ran */
    int64_t switches; /* context switches, when `slow_alone` was last set */
};

extern AR_THREAD_LOCAL struct ar_idle_state ar_idle_state;

bool ar_idle_step(const struct ar_device *device);

/* A poll found nothing. Now and then, helps other engines or yields. True if it yielded. */
static inline bool ar_note_empty_poll(const struct ar_device *device)
{
    return ar_unlikely(++ar_idle_state.empty_polls % 8 == 0) && ar_idle_step(device);
}

static inline void ar_note_successful_poll(void)
{
    ar_idle_state.empty_polls = 0;
}
