/*
 * An engine is a set of CQs, QPs and SRQs that refer to each other, behind one guard. Whoever is
 * inside does the adapter's work: a thread that posts a send, one whose poll has found traffic, or
 * the progress thread. Taking completions and posting receives need no engine. Each CQ starts as
 * an engine of its own, and creating a QP merges those that it joins, so threads that use separate
 * CQs share nothing.
 */
#pragma once

#include "base/clock.h"
#include "base/guard.h"
#include "core/device/device.h"

/* What a link keeps in an engine to find its arrivals. It lasts as long as the engine. */
struct ar_poll_set {
    /* From outside the engine, on any thread: whether `poll` would have anything to do. */
    bool (*has_work)(const struct ar_engine *engine);
    /* The rest run inside. Handles some of what has arrived, as cheaply as it can. */
    void (*poll)(struct ar_engine *engine);
    /* Handles all of it. */
    void (*drain)(struct ar_engine *engine);
    /* The engine has begun or ceased to count as polled. If not, peers must ring its bell. */
    void (*follow_polling)(struct ar_engine *engine);
    /* The engine ends: empties its set into that of `into`, which may be NULL. */
    void (*dissolve)(struct ar_engine *from, struct ar_engine *into);
};

/*
 * Engines are reused but never freed, so a stale pointer to one can be entered and checked. What a
 * poller touches from outside lies apart from what a poster writes.
 */
struct ar_engine {
    _Alignas(AR_CACHE_LINE) struct ar_guard guard;

    _Alignas(AR_CACHE_LINE) struct ar_bell *bell;
    struct ar_poll_set *_Atomic poll_set;   /* may be NULL */
    void (*poll)(struct ar_engine *engine); /* see ar_engine_choose_poll() */
    struct ar_device *device;
    /* Copied from the device, to save a load on the data path. */
    struct ar_number_record *numbers;
    void **number_owners;
    _Atomic uint64_t wake_ns; /* no timer is due before this */
    _Atomic uint32_t id;      /* a serial number above the slot; 0 while unused */
    uint32_t slot;
    uint32_t generation;
    _Atomic bool polling; /* our own copy of bell->polling */

    _Alignas(AR_CACHE_LINE) _Atomic bool was_polled; /* since the last tick */
    _Atomic bool waits_in_get_event; /* the program sleeps in ibv_get_cq_event, where we see it */
    _Atomic uint32_t armed_cqs;      /* with those that have just fired */
    _Atomic uint64_t first_poll_ns;  /* of the present run of polls, while not `polling` */
    _Atomic uint64_t last_poll_ns;
    const struct ar_guard_thread
        *_Atomic spinner;     /* found nothing in many polls from outside ... */
    _Atomic uint64_t spun_ns; /* ... at this time */

    _Alignas(AR_CACHE_LINE) _Atomic uint64_t counters[AR_COUNTER_COUNT];
    uint32_t serial;
    uint32_t member_count;
    struct ar_list members;
    struct ar_heap timers;
    void (*poll_with_chores)(struct ar_engine *engine);
    struct ar_task timer_task;
    struct ar_task tick_task;
    struct ar_task serve_task;
    uint64_t revisit_ns; /* the progress thread's: how long it stays away if the engine is taken */
    struct ar_engine *next_free;
    uint64_t inherited[AR_COUNTER_COUNT]; /* what `counters` held when it was last reused */
};

/* An object's membership of an engine. */
struct ar_member {
    struct ar_engine *_Atomic engine;
    _Atomic uint32_t *published_id; /* if not NULL, kept equal to the engine's id */
    struct ar_list node;
};

/* Fires inside its engine. Zero-initialise it and set `fire`; cancel before it is freed. */
struct ar_timer {
    struct ar_heap_node node; /* its key lags behind a deadline that was moved later */
    uint64_t deadline_ns;
    void (*fire)(struct ar_timer *timer);
};

/* From inside. */
static inline struct ar_engine *ar_engine_of(const struct ar_member *member)
{
    return ar_load_stable(&member->engine);
}

struct ar_engine *ar_engine_enter_locked(const struct ar_member *member);

/* False unless the guard is biased to this thread. ar_guard_leave_bias() is enough to leave. */
AR_INLINE bool ar_engine_enter_by_bias(const struct ar_member *member)
{
    /* A merge clears the bias, so an engine that still favours us is still the member's. */
    return ar_likely(ar_guard_try_bias(&ar_load_acquire(&member->engine)->guard));
}

/* Enters the member's engine. NULL if the member was inherited through fork. */
AR_INLINE struct ar_engine *ar_engine_enter(const struct ar_member *member)
{
    return ar_engine_enter_by_bias(member) ? ar_engine_of(member) : ar_engine_enter_locked(member);
}

/* NULL if no engine has that id any more. */
struct ar_engine *ar_engine_enter_id(const struct ar_device *device, uint32_t id);

/* Enters the engine of a QP or an XRC SRQ of the device. NULL if the number is not in use. */
struct ar_engine *ar_engine_enter_number(const struct ar_device *device, uint32_t number);

AR_INLINE void ar_engine_leave(struct ar_engine *engine)
{
    ar_guard_leave(&engine->guard);
}

static inline void ar_engine_count(struct ar_engine *engine, enum ar_counter counter,
                                   uint64_t amount)
{
    ar_add_relaxed(&engine->counters[counter], amount);
}

/* The engine in a slot, in use or not; NULL past the last. Entering it is up to the caller. */
static inline struct ar_engine *ar_engine_at(const struct ar_device *device, uint32_t slot)
{
    return slot < ar_load_acquire(&device->engine_count) ? device->engines[slot] : NULL;
}

void ar_engine_enter_any(struct ar_engine *engine);

/*
 * For the progress thread, which must not wait for a thread that is off its CPU. If it cannot
 * enter, it schedules `task` to try again.
 */
bool ar_engine_visit(struct ar_engine *engine, struct ar_task *task);

/* A poll goes straight to the link, unless polling may have to start, or a timer to fire. */
static inline void ar_engine_choose_poll(struct ar_engine *engine)
{
    engine->poll = engine->polling && engine->wake_ns == AR_NEVER && engine->poll_set
                       ? engine->poll_set->poll
                       : engine->poll_with_chores;
}

/* Makes sure that the timers are checked no later than this. */
void ar_engine_wake_by(struct ar_engine *engine, uint64_t deadline_ns);

/* Sets or moves a timer. Moving it later is cheap. */
void ar_timer_set(struct ar_engine *engine, struct ar_timer *timer, uint64_t deadline_ns);

/* From inside. While the engine is polled, the polling thread calls this, and no task does. */
void ar_engine_fire_timers(struct ar_engine *engine);

static inline void ar_timer_cancel(struct ar_timer *timer)
{
    if (ar_heap_holds(&timer->node))
        ar_heap_remove(&timer->node);
}

static inline bool ar_timer_pending(const struct ar_timer *timer)
{
    return ar_heap_holds(&timer->node);
}
