#include "core/device/polling.h"

enum {
    POLLS_TO_START = 8,
    /* With a CQ armed, the program will probably sleep in poll(2), which we cannot see. */
    POLLS_TO_START_ARMED = 10000,
};

static void set_polling(struct ar_engine *engine, bool polling)
{
    struct ar_port *port = &engine->device->port;
    const struct ar_port_poller *poller = port->poller;

    engine->polling = polling;
    engine->bell->polling = polling;
    if (!poller)
        return;
    pthread_mutex_lock(&port->polling_lock);
    if (polling ? port->polled_engines++ == 0 : --port->polled_engines == 0)
        poller->set_polling(engine->device, polling);
    pthread_mutex_unlock(&port->polling_lock);
}

/* On a common grid, so that one wake-up ticks every engine. */
static void schedule_tick(struct ar_engine *engine)
{
    ar_task_schedule(&engine->tick_task, (ar_now_ns() / AR_TICK_NS + 1) * AR_TICK_NS);
}

void ar_polling_start(struct ar_engine *engine)
{
    if (engine->polling)
        return;
    set_polling(engine, true);
    schedule_tick(engine);
}

void ar_polling_check_timers(struct ar_engine *engine)
{
    if (ar_now_ns() >= ar_load_relaxed(&engine->wake_ns))
        ar_engine_fire_timers(engine);
}

void ar_polling_start_if_busy(struct ar_engine *engine)
{
    const bool may_sleep_unseen = engine->armed_cqs && !engine->waits_in_get_event;

    if (ar_load_relaxed(&engine->polls) - engine->polls_at_arm >=
        (may_sleep_unseen ? POLLS_TO_START_ARMED : POLLS_TO_START))
        ar_polling_start(engine);
}

void ar_polling_stop(struct ar_engine *engine)
{
    engine->polls_at_arm = ar_load_relaxed(&engine->polls);
    if (!engine->polling)
        return;
    set_polling(engine, false);
    if (ar_load_relaxed(&engine->wake_ns) != AR_NEVER)
        ar_task_schedule(&engine->timer_task, ar_load_relaxed(&engine->wake_ns));
    if (engine->poll_set)
        engine->poll_set->unwatch(engine);
    /* Pairs with ar_doorbell_ring(): a peer saw the flag drop, or we see its bit. */
    if (engine->bell->pending &&
        ar_doorbell_request_service(engine->device->doorbell, engine->slot) & 1)
        ar_progress_wake();
}

void ar_engine_ring(const struct ar_engine *engine, uint32_t bit)
{
    if (ar_doorbell_ring(engine->device->doorbell, engine->slot, bit) & 1)
        ar_progress_wake();
}

void ar_polling_tick(struct ar_task *task)
{
    struct ar_engine *engine = ar_container_of(task, struct ar_engine, tick_task);
    const uint32_t polls = ar_load_relaxed(&engine->polls);

    if (polls != engine->polls_at_tick && ar_load_relaxed(&engine->bell->polling)) {
        engine->polls_at_tick = polls;
        /* A timer is overdue: the polls are too rare to fire it in time. */
        if (ar_load_relaxed(&engine->wake_ns) < ar_now_ns() - AR_TICK_NS / 2)
            ar_task_schedule(&engine->timer_task, 0);
        schedule_tick(engine);
        return;
    }
    ar_engine_enter_any(engine);
    if (engine->polling)
        engine->waits_in_get_event = false;
    ar_polling_stop(engine);
    ar_engine_leave(engine);
}

static void serve_word(const struct ar_device *device, uint32_t word)
{
    _Atomic uint64_t *waiting = &device->doorbell->waiting_engines[word];

    for (uint64_t bits = *waiting ? atomic_exchange(waiting, 0) : 0; bits; bits &= bits - 1) {
        struct ar_engine *engine =
            ar_engine_at(device, word * 64 + (uint32_t)__builtin_ctzll(bits));

        if (engine) {
            ar_engine_enter_any(engine);
            ar_engine_catch_up(engine);
            ar_engine_leave(engine);
        }
    }
}

bool ar_serve_requested(const struct ar_device *device)
{
    _Atomic uint64_t *summary = &device->doorbell->summary;

    if (!ar_load_relaxed(summary))
        return false;
    for (uint64_t bits = atomic_exchange(summary, 0); bits; bits &= bits - 1) {
        const uint32_t first = (uint32_t)__builtin_ctzll(bits) * AR_WORDS_PER_SUMMARY_BIT;

        for (uint32_t word = first; word < first + AR_WORDS_PER_SUMMARY_BIT; word++)
            serve_word(device, word);
    }
    return true;
}
