/*
 * A lock that costs its usual thread no atomic instruction and no fence.
 *
 * A guard is either biased to one thread or an ordinary spin lock. The favoured thread announces
 * itself with a plain store and then checks that the bias is still its own. Any other thread takes
 * the lock, clears the bias, makes every CPU pass a barrier (membarrier), and waits until the
 * favoured thread is outside. The bias returns to a thread that takes the lock many times in a
 * row. Where the kernel refuses membarrier, no guard is ever biased.
 *
 * A thread is inside one guard at a time, except through ar_guard_lock_second().
 */
#pragma once

#include "base/compiler.h"

/* A thread's state, which other threads read. Records are reused but never freed. */
struct ar_guard_thread {
    _Alignas(AR_CACHE_LINE) struct ar_guard *_Atomic inside; /* if it entered without the lock */
    _Atomic uint32_t sections;                               /* odd while inside any guard */
    _Atomic bool in_use;
    _Atomic bool parked;
    _Atomic bool waiting; /* for a guard, or in ar_guard_synchronize_anywhere() */
    bool never_favoured;
    _Atomic int id;
    struct ar_guard_thread *next;
};

struct ar_guard {
    struct ar_guard_thread *_Atomic favoured;
    _Atomic bool locked;
    _Atomic uint32_t waiters;
    _Atomic uint32_t turns; /* counts the waiters that got the lock */
    const struct ar_guard_thread *last_holder;
    uint32_t streak;        /* entries in a row by last_holder */
    uint32_t streak_needed; /* to gain the bias */
};

/* Until a thread's first locked entry, this points at a record that no guard favours. */
extern AR_THREAD_LOCAL struct ar_guard_thread *ar_guard_self;

/* `single_threaded` promises one thread at a time, so the bias follows it at once. */
void ar_guard_set_policy(struct ar_guard *guard, bool single_threaded);

/* Enters if the guard is biased to this thread. Otherwise the caller takes ar_guard_lock(). */
AR_INLINE bool ar_guard_try_bias(struct ar_guard *guard)
{
    struct ar_guard_thread *self = ar_guard_self;

    if (ar_unlikely(ar_load_relaxed(&guard->favoured) != self))
        return false;
    ar_store_relaxed(&self->inside, guard);
    ar_add_relaxed(&self->sections, 1);
    /* Pairs with the membarrier of whoever clears the bias. */
    atomic_signal_fence(memory_order_seq_cst);
    if (ar_likely(ar_load_acquire(&guard->favoured) == self))
        return true;
    ar_store_release(&self->inside, NULL);
    ar_store_release(&self->sections, ar_load_relaxed(&self->sections) + 1);
    return false;
}

void ar_guard_lock(struct ar_guard *guard);
void ar_guard_unlock(struct ar_guard *guard);

/* After ar_guard_try_bias() has succeeded. */
AR_INLINE void ar_guard_leave_bias(void)
{
    struct ar_guard_thread *self = ar_guard_self;

    /* Pairs with the acquiring loads of those who wait for this thread. */
    ar_store_release(&self->inside, NULL);
    ar_store_release(&self->sections, ar_load_relaxed(&self->sections) + 1);
}

AR_INLINE void ar_guard_leave(struct ar_guard *guard)
{
    if (ar_likely(ar_load_relaxed(&ar_guard_self->inside) == guard))
        ar_guard_leave_bias();
    else
        ar_guard_unlock(guard);
}

/* From inside one guard, takes another. Callers exclude each other by a lock of their own. */
void ar_guard_lock_second(struct ar_guard *guard);
void ar_guard_unlock_second(struct ar_guard *guard);

/* Returns once every thread that was inside any guard has left it. Call from outside. */
void ar_guard_synchronize(void);

/*
 * The same from inside a guard, or from an allocator's call of munmap. To avoid deadlock it skips a
 * thread that waits for a guard, or has slept for a second (probably on a lock of the caller's).
 * Others skip the caller likewise, so addresses that it looked up before may be stale afterwards.
 */
void ar_guard_synchronize_anywhere(void);

/* For the library's own thread: it never gains a bias, and is not waited for while parked. */
void ar_guard_become_helper(void);
void ar_guard_park(bool parked);

static inline bool ar_guard_is_helper(void)
{
    return ar_guard_self->never_favoured;
}

void ar_guards_reset_in_child(void);

/* Makes other threads pass a barrier, by a command of membarrier(2) that we registered for. */
void ar_membarrier(int command);

/* One step of a wait: spins at first, then sleeps. `round` starts at zero. */
void ar_backoff(uint32_t *round);
