/*
 * Which thread serves an engine. While a program polls it, peers need not wake anybody, the polls
 * fire its timers, and the progress thread only checks at each tick that the polls go on. When they
 * stop, or a CQ is armed, peers ring the doorbell, and wake the program or the progress thread.
 */
#pragma once

#include "base/tuning.h"
#include "core/device/engine.h"

/* Inside the engine. */

void ar_polling_start(struct ar_engine *engine);
/* The caller must then serve what has arrived meanwhile. */
void ar_polling_end(struct ar_engine *engine);
/* The same, but leaves that to the progress thread. */
void ar_polling_stop(struct ar_engine *engine);
/* Starts polling, or fires timers, if it is time, and then polls the link. */
void ar_polling_poll_with_chores(struct ar_engine *engine);

/* Serves all that has arrived. */
static inline void ar_engine_catch_up(struct ar_engine *engine)
{
    const struct ar_poll_set *poll_set = ar_load_relaxed(&engine->poll_set);

    if (poll_set)
        poll_set->drain(engine);
}

/* A program's thread looks for work. */
AR_INLINE void ar_engine_poll(struct ar_engine *engine)
{
    ar_store_relaxed(&engine->was_polled, true);
    engine->poll(engine);
}

/* Whether another thread of the program is waiting for this engine, and fires its timers. */
static inline bool ar_engine_has_spinner(const struct ar_engine *engine)
{
    return engine->polling && engine->spinner != ar_guard_self && !ar_guard_is_helper() &&
           ar_now_ns() < engine->spun_ns + AR_SPINNING_NS;
}

/* Has the engine served again soon, as if a peer had rung `bit`. */
void ar_engine_ring(const struct ar_engine *engine, uint32_t bit);

/* Outside any engine. */

/* ar_engine_poll() for a thread without the bias. It enters only if there is something to do. */
void ar_engine_poll_from_outside(struct ar_engine *engine);

/* The progress thread's tasks for an engine. */
void ar_polling_tick(struct ar_task *task);
void ar_polling_serve(struct ar_task *task);

/* Serves the engines that peers have asked the progress thread for. True if there were any. */
bool ar_serve_requested(const struct ar_device *device);

/* Receives from the network, if that link is on. True if anything came. */
static inline bool ar_poll_network(struct ar_device *device)
{
    const struct ar_port_poller *poller = ar_load_acquire(&device->port.poller);

    return ar_unlikely(poller) && poller->poll(device);
}
