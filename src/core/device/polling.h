/*
 * Which thread serves an engine. While a program polls it, peers need not wake anybody, the polls
 * fire its timers, and the progress thread only checks once a millisecond (the tick) that the polls
 * go on. When they stop, or a CQ is armed, peers ring the doorbell and the progress thread serves.
 */
#pragma once

#include "base/clock.h"
#include "core/device/engine.h"

#define AR_TICK_NS AR_MS

enum {
    AR_POLLS_PER_CLOCK = 16,
};

/* Inside the engine. */

void ar_polling_check_timers(struct ar_engine *engine);
void ar_polling_start_if_busy(struct ar_engine *engine);
void ar_polling_start(struct ar_engine *engine);
/* Whatever has arrived meanwhile is left to the progress thread. */
void ar_polling_stop(struct ar_engine *engine);

static inline bool ar_engine_serve(struct ar_engine *engine)
{
    return engine->poll_set && engine->poll_set->serve(engine);
}

/* Serves all that has arrived, without the deferrals that make an ordinary poll cheap. */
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
        ar_polling_start_if_busy(engine);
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
bool ar_serve_requested(const struct ar_device *device);

/* Receives from the network, if that link is on. True if anything came. */
static inline bool ar_poll_network(struct ar_device *device)
{
    const struct ar_port_poller *poller = ar_load_acquire(&device->port.poller);

    return ar_unlikely(poller) && poller->poll(device);
}
