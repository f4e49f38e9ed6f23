#include "core/device/engine.h"

#include "base/tuning.h"
#include "core/device/numbers.h"

void ar_engine_enter_any(struct ar_engine *engine)
{
    ar_guard_enter(&engine->guard);
}

bool ar_engine_visit(struct ar_engine *engine, struct ar_task *task)
{
    if (ar_guard_try_lock(&engine->guard, 0)) {
        engine->revisit_ns = 0;
        return true;
    }
    engine->revisit_ns = ar_min(2 * engine->revisit_ns + AR_REVISIT_NS, AR_LONGEST_REVISIT_NS);
    ar_task_schedule(task, ar_now_ns() + engine->revisit_ns);
    return false;
}

struct ar_engine *ar_engine_enter_locked(const struct ar_member *member)
{
    for (;;) {
        struct ar_engine *engine = ar_load_acquire(&member->engine);

        /* A polling thread has probably used these lines last. Their misses then overlap. */
        __builtin_prefetch(&engine->spinner);
        __builtin_prefetch(&engine->timers);
        if (engine->generation != ar_process.generation)
            return NULL;
        ar_guard_lock(&engine->guard);
        if (member->engine == engine) {
            ar_engine_count(engine, AR_COUNT_LOCKED_ENTRIES, 1);
            return engine;
        }
        ar_guard_unlock(&engine->guard);
    }
}

struct ar_engine *ar_engine_enter_id(const struct ar_device *device, uint32_t id)
{
    struct ar_engine *engine = id ? ar_engine_at(device, id % AR_ENGINE_SLOTS) : NULL;

    if (!engine)
        return NULL;
    ar_engine_enter_any(engine);
    if (ar_load_relaxed(&engine->id) == id)
        return engine;
    ar_engine_leave(engine);
    return NULL;
}

struct ar_engine *ar_engine_enter_number(const struct ar_device *device, uint32_t number)
{
    const struct ar_number_record *record = ar_own_record(device, number);

    /* Only a merge or a destruction that runs right now makes this go round again. */
    while (number && ar_load_acquire(&record->number) == number) {
        const uint32_t id = ar_load_acquire(&record->engine_id);
        struct ar_engine *engine = ar_engine_enter_id(device, id);

        if (engine && record->engine_id == id && record->number == number)
            return engine;
        if (engine)
            ar_engine_leave(engine);
    }
    return NULL;
}

void ar_engine_wake_by(struct ar_engine *engine, uint64_t deadline_ns)
{
    if (deadline_ns >= ar_load_relaxed(&engine->wake_ns))
        return;
    ar_store_relaxed(&engine->wake_ns, deadline_ns);
    engine->poll = engine->poll_with_chores;
    if (!engine->polling)
        ar_task_schedule(&engine->timer_task, deadline_ns);
}

static void requeue(struct ar_engine *engine, struct ar_timer *timer)
{
    ar_heap_remove(&timer->node);
    ar_heap_add(&engine->timers, &timer->node, timer->deadline_ns);
}

static uint64_t next_deadline_ns(struct ar_engine *engine)
{
    while (engine->timers.first) {
        struct ar_timer *timer = ar_container_of(engine->timers.first, struct ar_timer, node);

        if (timer->node.key == timer->deadline_ns)
            return timer->deadline_ns;
        requeue(engine, timer);
    }
    return AR_NEVER;
}

void ar_engine_fire_timers(struct ar_engine *engine)
{
    struct ar_heap due = {0};
    const uint64_t now_ns = ar_now_ns();

    ar_store_relaxed(&engine->wake_ns, AR_NEVER);
    ar_engine_choose_poll(engine);
    /* Taken one at a time, since a timer may cancel or move another. */
    ar_heap_take_until(&engine->timers, now_ns, &due);
    while (due.first) {
        struct ar_timer *timer = ar_container_of(due.first, struct ar_timer, node);

        ar_heap_remove(&timer->node);
        if (timer->deadline_ns <= now_ns)
            timer->fire(timer);
        else
            requeue(engine, timer);
    }
    ar_engine_wake_by(engine, next_deadline_ns(engine));
}

void ar_timer_set(struct ar_engine *engine, struct ar_timer *timer, uint64_t deadline_ns)
{
    timer->deadline_ns = deadline_ns;
    if (!ar_timer_pending(timer) || deadline_ns < timer->node.key)
        requeue(engine, timer);
    ar_engine_wake_by(engine, deadline_ns);
}
