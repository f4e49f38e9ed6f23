/*
 * Who serves an engine. While a program polls it, peers need not wake anybody, the polls fire its
 * timers, and the progress thread only looks once a millisecond whether they go on. When they
 * stop, or a CQ is armed, peers ring the doorbell and the progress thread serves.
 */
#pragma once

#include "base/clock.h"
#include "core/engine.h"

enum {
    AR_POLLS_PER_CLOCK = 16,
};

/* Inside the engine. */

void ar_polling_check_timers(struct ar_engine *engine);
void ar_polling_consider(struct ar_engine *engine);
void ar_polling_start(struct ar_engine *engine);
/* Whatever has arrived meanwhile is left to the progress thread. */
void ar_polling_stop(struct ar_engine *engine);

static inline bool ar_engine_serve(struct ar_engine *engine)
{
    bool worked = false;

    for (enum ar_link_id link = 0; link < AR_LINK_COUNT; link++)
        if (engine->link_state[link] && ar_links[link]->serve)
            worked |= ar_links[link]->serve(engine);
    return worked;
}

/* As above, and without the short cuts that put off looking at something. */
static inline void ar_engine_catch_up(struct ar_engine *engine)
{
    engine->thorough = true;
    ar_engine_serve(engine);
    engine->thorough = false;
}

/* A program's thread looks for work. */
static inline bool ar_engine_poll(struct ar_engine *engine)
{
    ar_add_relaxed(&engine->polls, 1);
    if (ar_unlikely(!engine->polling))
        ar_polling_consider(engine);
    else if (ar_unlikely(ar_load_relaxed(&engine->polls) % AR_POLLS_PER_CLOCK == 0) &&
             ar_load_relaxed(&engine->wake_ns) != AR_NEVER)
        ar_polling_check_timers(engine);
    return ar_engine_serve(engine);
}

/* Has the engine served again soon, as if a peer had rung `bit`. */
void ar_engine_ring(const struct ar_engine *engine, uint32_t bit);

/* Outside any engine. */

void ar_polling_tick(struct ar_task *task);

/* Serves the engines that peers have asked the progress thread for. True if there were any. */
bool ar_serve_summoned(void);

/* Receives from the network, if that link is on. True if anything came. */
static inline bool ar_poll_network(void)
{
    const struct ar_link *link = ar_links[AR_LINK_ROCE];

    return ar_unlikely(link) && link->poll && link->poll();
}

struct ar_idleness {
    uint32_t empty_polls; /* in a row */
    uint32_t yield_after;
    uint64_t period;
    uint64_t lost_ns; /* in that period, to threads that do not yield in turn */
    uint32_t slow_yields;
    bool slow_alone;  /* the last of them were slow although no other thread ran */
    int64_t switches; /* the kernel's count when that was judged */
};

extern AR_THREAD_LOCAL struct ar_idleness ar_idleness;

bool ar_idle_step(void);

/* A poll found nothing. Now and then, helps other engines or yields. True if it yielded. */
static inline bool ar_note_empty_poll(void)
{
    return ar_unlikely(++ar_idleness.empty_polls % 8 == 0) && ar_idle_step();
}

static inline void ar_note_fruitful_poll(void)
{
    ar_idleness.empty_polls = 0;
}

void ar_polling_forget(void);
