/* What a thread does while its polls find nothing: it lets those run that it may be waiting for. */
#pragma once

#include "base/compiler.h"
#include "base/tuning.h"

struct ar_idle_state {
    uint32_t empty_polls; /* in a row */
    uint64_t since_ns;    /* when they began, or the thread last yielded */
    uint64_t step_ns;     /* when it last read the clock */
    uint64_t yield_after_ns;
    uint64_t period;
    uint64_t lost_ns; /* time lost in `period` to threads that kept the core */
    uint32_t slow_yields;
    bool slow_alone;   /* recent yields were slow although no other thread ran */
    int64_t switches;  /* context switches, when `slow_alone` was last set */
    uint32_t rounds;   /* of the progress thread, when we last checked on it */
    uint64_t check_ns; /* when we next do */
    bool made_way;     /* for it, during these polls */
};

extern AR_THREAD_LOCAL struct ar_idle_state ar_idle_state;

bool ar_idle_step(void);

/* A poll found nothing. True if the thread has let others run. */
static inline bool ar_note_empty_poll(void)
{
    return ar_unlikely(++ar_idle_state.empty_polls % AR_POLLS_PER_CLOCK == 0) && ar_idle_step();
}

/* Whether this thread has nothing else to do, so that reading the clock delays nothing. */
static inline bool ar_is_idle(void)
{
    return ar_idle_state.empty_polls >= AR_POLLS_PER_CLOCK;
}

static inline void ar_note_successful_poll(void)
{
    ar_idle_state.empty_polls = 0;
}
