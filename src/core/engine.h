/*
 * An engine is a set of CQs, QPs and SRQs that refer to each other, behind one guard. Whoever is
 * inside may touch all of them: a posting thread, a polling thread or the progress thread. Each CQ
 * starts as an engine of its own, and creating a QP merges those that it joins, so threads that
 * use separate CQs share nothing.
 */
#pragma once

#include "base/guard.h"
#include "core/counters.h"
#include "core/directory.h"
#include "core/link.h"
#include "core/progress.h"

/* Engines are reused but never freed, so a stale pointer to one can be entered and checked. */
struct ar_engine {
    _Alignas(AR_CACHE_LINE) struct ar_guard guard;
    struct ar_bell *bell;
    void *link_state[AR_LINK_COUNT];
    _Atomic uint32_t id; /* a serial number above the slot; 0 while unused */
    uint32_t slot;
    _Atomic uint32_t polls; /* by a program's threads */
    bool polling;           /* our own copy of bell->polling */
    bool thorough;          /* during ar_engine_catch_up() */
    bool single_threaded;
    bool waits_in_get_event; /* so the device sees when the program goes to sleep */
    uint32_t armed_cqs;
    uint32_t polls_at_arm;
    _Atomic uint64_t counters[AR_COUNTER_COUNT];

    uint32_t generation;
    uint32_t serial;
    uint32_t member_count;
    struct ar_list members;
    struct ar_list timers;
    _Atomic uint64_t wake_ns; /* no timer is due before this */
    struct ar_task timer_task;
    struct ar_task tick_task;
    uint32_t polls_at_tick; /* the progress thread's */
    struct ar_engine *next_free;
    uint64_t inherited[AR_COUNTER_COUNT]; /* what `counters` held when it was last reused */
};

/* An object's membership of an engine. */
struct ar_member {
    struct ar_engine *_Atomic engine;
    _Atomic uint32_t *published_id; /* if not NULL, kept equal to the engine's id */
    struct ar_list node;
};

/* Fires inside its engine. Initialise `node` and `fire`; cancel before it is freed. */
struct ar_timer {
    struct ar_list node;
    uint64_t deadline_ns;
    void (*fire)(struct ar_timer *timer);
};

struct ar_engine *ar_engine_enter_locked(const struct ar_member *member);

/* NULL unless the engine favours this thread. Leave it as usual, or with ar_guard_leave_bias(). */
AR_INLINE struct ar_engine *ar_engine_enter_by_bias(const struct ar_member *member)
{
    struct ar_engine *engine = ar_load_acquire(&member->engine);

    /* A merge clears the bias, so an engine that still favours us is still the member's. */
    return ar_likely(ar_guard_try_bias(&engine->guard)) ? engine : NULL;
}

/* Enters the member's engine. NULL if the member was inherited through fork. */
AR_INLINE struct ar_engine *ar_engine_enter(const struct ar_member *member)
{
    return ar_engine_enter_by_bias(member) ?: ar_engine_enter_locked(member);
}

/* NULL if no engine has that id any more. */
struct ar_engine *ar_engine_enter_id(uint32_t id);

/* Enters the engine of a QP or an XRC SRQ of this process. NULL if the number is not in use. */
struct ar_engine *ar_engine_enter_number(uint32_t number);

AR_INLINE void ar_engine_leave(struct ar_engine *engine)
{
    ar_guard_leave(&engine->guard);
}

/* From inside. */
static inline struct ar_engine *ar_engine_of(const struct ar_member *member)
{
    return ar_load_relaxed(&member->engine);
}

static inline void ar_engine_count(struct ar_engine *engine, enum ar_counter counter,
                                   uint64_t amount)
{
    ar_add_relaxed(&engine->counters[counter], amount);
}

/* Gives the member a new engine, from outside. Returns 0 or ENOMEM. */
int ar_engine_create(struct ar_member *member, bool single_threaded);

/* From outside: makes one engine of both members'. */
void ar_engine_merge(const struct ar_member *a, const struct ar_member *b);

/* From inside. The engine ends with its last member; leave it as usual. */
void ar_engine_add(struct ar_engine *engine, struct ar_member *member);
void ar_engine_remove(struct ar_member *member);

/* The engine in a slot, in use or not; NULL past the last. Entering it is up to the caller. */
struct ar_engine *ar_engine_at(uint32_t slot);
void ar_engine_enter_any(struct ar_engine *engine);

/* Sets or moves a timer. Moving it later is cheap. */
void ar_timer_set(struct ar_engine *engine, struct ar_timer *timer, uint64_t deadline_ns);

/* From inside. While the engine is polled, the polling thread calls this, and no task does. */
void ar_engine_fire_timers(struct ar_engine *engine);

static inline void ar_timer_cancel(struct ar_timer *timer)
{
    ar_list_remove(&timer->node);
}

static inline bool ar_timer_pending(const struct ar_timer *timer)
{
    return !ar_list_empty(&timer->node);
}

void ar_engines_forget(void);
