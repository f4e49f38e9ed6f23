#include "core/engine.h"

#include <stdlib.h>

#include "base/allocate.h"
#include "base/clock.h"
#include "core/object.h"
#include "core/polling.h"

const struct ar_link *ar_links[AR_LINK_COUNT];

static struct ar_engine *engines[AR_ENGINE_SLOTS];
static _Atomic uint32_t engine_count;
static struct ar_engine *free_engines; /* under the device lock */
/* Only a merge holds two guards, and only one merge runs at a time. */
static pthread_mutex_t merging = PTHREAD_MUTEX_INITIALIZER;

void ar_engines_forget(void)
{
    engine_count = 0;
    free_engines = NULL;
    pthread_mutex_init(&merging, NULL);
}

struct ar_engine *ar_engine_at(uint32_t slot)
{
    return slot < ar_load_acquire(&engine_count) ? engines[slot] : NULL;
}

void ar_engine_enter_any(struct ar_engine *engine)
{
    if (!ar_guard_try_bias(&engine->guard))
        ar_guard_lock(&engine->guard);
}

struct ar_engine *ar_engine_enter_locked(const struct ar_member *member)
{
    for (;;) {
        struct ar_engine *engine = ar_load_acquire(&member->engine);

        if (engine->generation != ar_fork_generation)
            return NULL;
        ar_guard_lock(&engine->guard);
        if (ar_engine_of(member) == engine) {
            ar_engine_count(engine, AR_COUNT_LOCKED_ENTRIES, 1);
            return engine;
        }
        ar_guard_unlock(&engine->guard);
    }
}

struct ar_engine *ar_engine_enter_id(uint32_t id)
{
    struct ar_engine *engine = id ? ar_engine_at(id % AR_ENGINE_SLOTS) : NULL;

    if (!engine)
        return NULL;
    ar_engine_enter_any(engine);
    if (ar_load_relaxed(&engine->id) == id)
        return engine;
    ar_engine_leave(engine);
    return NULL;
}

struct ar_engine *ar_engine_enter_number(uint32_t number)
{
    const struct ar_number_record *record = ar_own_record(number);

    /* Only a merge or a destruction that runs right now makes this go round again. */
    while (number && ar_load_acquire(&record->number) == number) {
        const uint32_t id = ar_load_acquire(&record->engine_id);
        struct ar_engine *engine = ar_engine_enter_id(id);

        if (engine && record->engine_id == id && record->number == number)
            return engine;
        if (engine)
            ar_engine_leave(engine);
    }
    return NULL;
}

static void wake_by(struct ar_engine *engine, uint64_t deadline_ns)
{
    if (deadline_ns >= ar_load_relaxed(&engine->wake_ns))
        return;
    ar_store_relaxed(&engine->wake_ns, deadline_ns);
    if (!engine->polling)
        ar_task_schedule(&engine->timer_task, deadline_ns);
}

void ar_engine_fire_timers(struct ar_engine *engine)
{
    struct ar_list waiting = AR_LIST_INIT(waiting);
    const uint64_t now_ns = ar_now_ns();

    ar_store_relaxed(&engine->wake_ns, AR_NEVER);
    /* Taken one at a time, since a timer may cancel or move another. */
    ar_list_splice(&waiting, &engine->timers);
    while (!ar_list_empty(&waiting)) {
        struct ar_timer *timer = ar_list_first(&waiting, struct ar_timer, node);

        ar_list_remove(&timer->node);
        if (timer->deadline_ns <= now_ns)
            timer->fire(timer);
        else
            ar_timer_set(engine, timer, timer->deadline_ns);
    }
}

static void run_timers(struct ar_task *task)
{
    struct ar_engine *engine = ar_container_of(task, struct ar_engine, timer_task);

    ar_engine_enter_any(engine);
    ar_engine_fire_timers(engine);
    ar_engine_leave(engine);
}

void ar_timer_set(struct ar_engine *engine, struct ar_timer *timer, uint64_t deadline_ns)
{
    timer->deadline_ns = deadline_ns;
    if (!ar_timer_pending(timer))
        ar_list_append(&engine->timers, &timer->node);
    wake_by(engine, deadline_ns);
}

static struct ar_engine *allocate_engine(void)
{
    const uint32_t slot = engine_count;
    struct ar_engine *engine = slot < AR_ENGINE_SLOTS ? ar_allocate_aligned(sizeof(*engine)) : NULL;

    if (!engine)
        return NULL;
    memset(engine, 0, sizeof(*engine));
    engine->slot = slot;
    engine->generation = ar_fork_generation;
    engine->bell = &ar_published.doorbell->bells[slot];
    engine->wake_ns = AR_NEVER;
    engine->timer_task.run = run_timers;
    engine->tick_task.run = ar_polling_tick;
    ar_list_init(&engine->members);
    ar_list_init(&engine->timers);
    engines[slot] = engine;
    ar_store_release(&engine_count, slot + 1);
    return engine;
}

static void set_policy(struct ar_engine *engine, bool single_threaded)
{
    engine->single_threaded = single_threaded;
    ar_guard_set_policy(&engine->guard, single_threaded);
}

int ar_engine_create(struct ar_member *member, bool single_threaded)
{
    ar_device_lock();
    struct ar_engine *engine = free_engines ? free_engines : allocate_engine();
    if (free_engines)
        free_engines = engine->next_free;
    ar_device_unlock();
    if (!engine)
        return ENOMEM;

    ar_engine_enter_any(engine);
    engine->serial = engine->serial % UINT16_MAX + 1;
    engine->id = engine->serial * AR_ENGINE_SLOTS + engine->slot;
    for (enum ar_counter counter = 0; counter < AR_COUNTER_COUNT; counter++)
        engine->inherited[counter] = ar_load_relaxed(&engine->counters[counter]);
    set_policy(engine, single_threaded);
    ar_engine_add(engine, member);
    ar_engine_leave(engine);
    return 0;
}

void ar_engine_add(struct ar_engine *engine, struct ar_member *member)
{
    ar_list_append(&engine->members, &member->node);
    engine->member_count++;
    ar_store_release(&member->engine, engine);
    if (member->published_id)
        ar_store_release(member->published_id, ar_load_relaxed(&engine->id));
}

static void dissolve(struct ar_engine *engine, struct ar_engine *heir)
{
    ar_polling_stop(engine);
    for (enum ar_link_id link = 0; link < AR_LINK_COUNT; link++)
        if (engine->link_state[link])
            ar_links[link]->dissolve(engine, heir);
    memset(engine->link_state, 0, sizeof(engine->link_state));
    engine->id = 0;
    engine->member_count = 0;
    engine->armed_cqs = 0;
    engine->waits_in_get_event = false;

    ar_device_lock();
    engine->next_free = free_engines;
    free_engines = engine;
    ar_device_unlock();
}

void ar_engine_remove(struct ar_member *member)
{
    struct ar_engine *engine = ar_engine_of(member);

    ar_list_remove(&member->node);
    if (--engine->member_count == 0)
        dissolve(engine, NULL);
}

static void absorb(struct ar_engine *into, struct ar_engine *from)
{
    ar_list_for_each(struct ar_member, member, &from->members, node) {
        ar_list_remove(&member->node);
        ar_engine_add(into, member);
    }
    ar_list_splice(&into->timers, &from->timers);
    wake_by(into, from->wake_ns);
    into->armed_cqs += from->armed_cqs;
    set_policy(into, into->single_threaded && from->single_threaded);
    ar_polling_stop(into);
    dissolve(from, into);
}

void ar_engine_merge(const struct ar_member *a, const struct ar_member *b)
{
    pthread_mutex_lock(&merging);
    struct ar_engine *first = ar_load_acquire(&a->engine);
    struct ar_engine *second = ar_load_acquire(&b->engine);

    if (first != second) {
        ar_guard_lock(&first->guard);
        ar_guard_lock_second(&second->guard);
        /* The larger engine is the one that peers are more likely to know by its id. */
        if (first->member_count >= second->member_count)
            absorb(first, second);
        else
            absorb(second, first);
        ar_guard_unlock_second(&second->guard);
        ar_guard_unlock(&first->guard);
    }
    pthread_mutex_unlock(&merging);
}
