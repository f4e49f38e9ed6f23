#include "core/device/membership.h"

#include "base/allocate.h"
#include "base/shortage.h"
#include "core/device/polling.h"

static void run_timers(struct ar_task *task)
{
    struct ar_engine *engine = ar_container_of(task, struct ar_engine, timer_task);

    if (!ar_engine_visit(engine, task))
        return;
    ar_engine_fire_timers(engine);
    ar_engine_leave(engine);
}

static struct ar_engine *allocate_engine(struct ar_device *device)
{
    const uint32_t slot = device->engine_count;
    struct ar_engine *engine = slot < AR_ENGINE_SLOTS ? ar_allocate_object(sizeof(*engine)) : NULL;

    if (!engine)
        return NULL;
    engine->device = device;
    engine->numbers = device->directory->numbers;
    engine->number_owners = device->number_owners;
    engine->slot = slot;
    engine->generation = ar_process.generation;
    engine->bell = ar_doorbell_bell(device->doorbell, slot);
    engine->wake_ns = AR_NEVER;
    engine->timer_task.run = run_timers;
    engine->tick_task.run = ar_polling_tick;
    engine->serve_task.run = ar_polling_serve;
    engine->poll = engine->poll_with_chores = ar_polling_poll_with_chores;
    ar_list_init(&engine->members);
    device->engines[slot] = engine;
    ar_store_release(&device->engine_count, slot + 1);
    return engine;
}

int ar_engine_create(struct ar_device *device, struct ar_member *member, bool single_threaded)
{
    pthread_mutex_lock(&device->lock);
    struct ar_engine *engine = device->free_engines ?: allocate_engine(device);
    if (device->free_engines)
        device->free_engines = engine->next_free;
    pthread_mutex_unlock(&device->lock);
    if (!engine && device->engine_count == AR_ENGINE_SLOTS)
        return ar_refuse(
            ENOMEM,
            "a process may have %d CQs, SRQs and XRC domains that no QP joins: destroy some",
            AR_ENGINE_SLOTS);
    if (!engine)
        return ar_refuse_for(ENOMEM, "cannot create a queue");

    ar_guard_lock_afresh(&engine->guard, single_threaded);
    engine->serial = engine->serial % UINT16_MAX + 1;
    engine->id = engine->serial * AR_ENGINE_SLOTS + engine->slot;
    for (enum ar_counter counter = 0; counter < AR_COUNTER_COUNT; counter++)
        engine->inherited[counter] = ar_load_relaxed(&engine->counters[counter]);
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

static void dissolve(struct ar_engine *engine, struct ar_engine *into)
{
    struct ar_device *device = engine->device;

    ar_polling_stop(engine);
    if (engine->poll_set)
        engine->poll_set->dissolve(engine, into);
    engine->id = 0;
    engine->member_count = 0;
    engine->armed_cqs = 0;
    engine->waits_in_get_event = false;

    pthread_mutex_lock(&device->lock);
    engine->next_free = device->free_engines;
    device->free_engines = engine;
    pthread_mutex_unlock(&device->lock);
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
    /* First, since it can set timers. */
    ar_polling_stop(from);
    ar_list_for_each(struct ar_member, member, &from->members, node) {
        ar_list_remove(&member->node);
        ar_engine_add(into, member);
    }
    ar_heap_merge(&into->timers, &from->timers);
    ar_engine_wake_by(into, from->wake_ns);
    into->armed_cqs += from->armed_cqs;
    into->guard.single_threaded &= from->guard.single_threaded;
    ar_polling_stop(into);
    dissolve(from, into);
}

void ar_engine_merge(const struct ar_member *a, const struct ar_member *b)
{
    struct ar_device *device = ar_load_acquire(&a->engine)->device;

    pthread_mutex_lock(&device->merging);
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
    pthread_mutex_unlock(&device->merging);
}
