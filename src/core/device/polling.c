#include "core/device/polling.h"

#include "core/device/idle.h"

static void set_polling(struct ar_engine *engine, bool polling)
{
    struct ar_port *port = &engine->device->port;
    const struct ar_port_poller *poller = port->poller;

    engine->polling = polling;
    ar_process.polled_engines += polling ? 1 : -1;
    engine->bell->polling = polling;
    ar_engine_choose_poll(engine);
    if (engine->poll_set)
        engine->poll_set->follow_polling(engine);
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
    const uint64_t period_ns =
        AR_TICK_NS * ar_ceil_pow2(1 + ar_process.polled_engines / AR_ENGINES_PER_TICK);

    ar_task_schedule(&engine->tick_task, (ar_now_ns() / period_ns + 1) * period_ns);
}

void ar_polling_start(struct ar_engine *engine)
{
    if (engine->polling)
        return;
    set_polling(engine, true);
    schedule_tick(engine);
}

/* Notes a poll of an engine that is not `polling`. True if the polls have gone on for long. */
static bool keeps_polling(struct ar_engine *engine)
{
    const uint64_t now_ns = ar_now_ns();
    const bool may_sleep_unseen = engine->armed_cqs && !engine->waits_in_get_event;

    if (now_ns - ar_load_relaxed(&engine->last_poll_ns) > AR_TICK_NS)
        ar_store_relaxed(&engine->first_poll_ns, now_ns);
    ar_store_relaxed(&engine->last_poll_ns, now_ns);
    return now_ns >= ar_load_relaxed(&engine->first_poll_ns) +
                         (may_sleep_unseen ? AR_ARMED_POLLING_AFTER_NS : AR_POLLING_AFTER_NS);
}

/* Where polls are too rare for this, the tick fires the timers. */
static bool finds_timer_due(const struct ar_engine *engine)
{
    static AR_THREAD_LOCAL uint32_t polls;

    /* The step is irregular, so that a thread that polls engines in turn misses none of them. */
    polls += 0x9e3779b9;
    return polls < UINT32_MAX / AR_POLLS_PER_CLOCK && engine->wake_ns != AR_NEVER &&
           ar_now_ns() >= engine->wake_ns;
}

void ar_polling_poll_with_chores(struct ar_engine *engine)
{
    if (!engine->polling) {
        if (keeps_polling(engine))
            ar_polling_start(engine);
    } else if (finds_timer_due(engine)) {
        ar_engine_fire_timers(engine);
    }
    if (engine->poll_set)
        engine->poll_set->poll(engine);
}

static void let_poster_work(void)
{
    for (const uint64_t start_ns = ar_now_ns(); ar_now_ns() - start_ns < AR_POLLER_REST_NS;)
        ar_cpu_relax();
}

void ar_engine_poll_from_outside(struct ar_engine *engine)
{
    const struct ar_poll_set *poll_set = engine->poll_set;
    const bool starts = !engine->polling && keeps_polling(engine);
    const bool fires = engine->polling && finds_timer_due(engine);

    if (!ar_load_relaxed(&engine->was_polled))
        ar_store_relaxed(&engine->was_polled, true);
    if (ar_idle_state.empty_polls % AR_POLLS_PER_CLOCK == AR_POLLS_PER_CLOCK - 1) {
        ar_store_relaxed(&engine->spinner, ar_guard_self);
        ar_store_relaxed(&engine->spun_ns, ar_now_ns());
    }
    if (!starts && !fires && !(poll_set && poll_set->has_work(engine))) {
        if (ar_load_relaxed(&engine->guard.favoured))
            let_poster_work();
        return;
    }
    if (!ar_guard_try_lock(&engine->guard, AR_POLLER_PATIENCE_NS))
        return;
    ar_engine_count(engine, AR_COUNT_LOCKED_ENTRIES, 1);
    if (starts && engine->id)
        ar_polling_start(engine);
    if (fires)
        ar_engine_fire_timers(engine);
    if (poll_set)
        poll_set->poll(engine);
    ar_guard_unlock(&engine->guard);
}

void ar_polling_end(struct ar_engine *engine)
{
    ar_store_relaxed(&engine->last_poll_ns, 0);
    if (!engine->polling)
        return;
    set_polling(engine, false);
    if (engine->wake_ns != AR_NEVER)
        ar_task_schedule(&engine->timer_task, engine->wake_ns);
}

void ar_polling_stop(struct ar_engine *engine)
{
    ar_polling_end(engine);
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

    if (!engine->polling)
        return;
    if (atomic_exchange(&engine->was_polled, false)) {
        /* A timer is overdue: the polls are too rare to fire it in time. */
        if (engine->wake_ns < ar_now_ns() - AR_TICK_NS / 2)
            ar_task_schedule(&engine->timer_task, 0);
        schedule_tick(engine);
    } else if (ar_engine_visit(engine, task)) {
        engine->waits_in_get_event = false;
        ar_polling_stop(engine);
        ar_engine_leave(engine);
    }
}

void ar_polling_serve(struct ar_task *task)
{
    struct ar_engine *engine = ar_container_of(task, struct ar_engine, serve_task);

    if (ar_engine_visit(engine, task)) {
        ar_engine_catch_up(engine);
        ar_engine_leave(engine);
    }
}

static void serve_word(const struct ar_device *device, uint32_t word)
{
    _Atomic uint64_t *waiting = &device->doorbell->waiting_engines[word];

    for (uint64_t bits = *waiting ? atomic_exchange(waiting, 0) : 0; bits; bits &= bits - 1) {
        struct ar_engine *engine =
            ar_engine_at(device, word * 64 + (uint32_t)__builtin_ctzll(bits));

        if (engine)
            ar_polling_serve(&engine->serve_task);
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
