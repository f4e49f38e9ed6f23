/*
 * A lock that costs its usual thread no atomic instruction and no fence.
 *
 * A guard is either biased to one thread or an ordinary lock, which spins briefly and then sleeps
 * on a futex. The favoured thread announces itself with a plain store and then checks that the bias
 * is still its own. Any other thread takes the lock, clears the bias, makes every CPU pass a
 * barrier (membarrier), and waits until the favoured thread is outside. The bias returns to a
 * thread that has had the lock to itself for some time. Where the kernel refuses membarrier, no
 * guard is ever biased.
 *
 * A thread is inside one guard at a time, except through ar_guard_lock_second().
 */
#pragma once

#include "base/compiler.h"

/* A thread's state, which other threads read. Records are reused but never freed. */
struct ar_guard_thread {
    /* The guard that it entered by the bias; this record if it entered by the lock; or 0.
     * Others may set its low bits. */
    _Alignas(AR_CACHE_LINE) _Atomic uintptr_t inside;
    const void *_Atomic hazard;
    _Atomic bool in_use;
    _Atomic bool parked;
    _Atomic bool waiting; /* for a guard, or in ar_guard_synchronize_anywhere() */
    bool has_lock;
    bool never_favoured;
    _Atomic int id;
    struct ar_guard_thread *next;
};

struct ar_guard {
    struct ar_guard_thread *_Atomic favoured;
    _Atomic uint32_t lock;
    _Atomic uint16_t waiters;
    _Atomic bool is_promised; /* to a thread that has waited a while: others hold back */
    bool single_threaded;     /* one thread at a time, so the bias follows it at once */
    uint32_t streak;          /* entries in a row by last_holder */
    uint64_t streak_ns;       /* when it was first found long, or the bias was given; or 0 */
    const struct ar_guard_thread *last_holder;
    const struct ar_guard_thread *evicted; /* lost the bias, and may still be inside */
    const struct ar_guard_thread *owed_to; /* lost it to the helper, and gets it back at once */
};

/* Until a thread's first locked entry, this points at a record that no guard favours. */
extern AR_THREAD_LOCAL struct ar_guard_thread *ar_guard_self;

/* After ar_guard_try_bias() has succeeded. Pairs with the loads of those who wait for us. */
AR_INLINE void ar_guard_leave_bias(void)
{
    ar_store_release(&ar_guard_self->inside, 0);
}

/* Enters if the guard is biased to this thread. Otherwise the caller takes ar_guard_lock(). */
AR_INLINE bool ar_guard_try_bias(struct ar_guard *guard)
{
    struct ar_guard_thread *self = ar_guard_self;

    ar_store_release(&self->inside, (uintptr_t)guard);
    /* Pairs with the membarrier of whoever clears the bias. */
    atomic_signal_fence(memory_order_seq_cst);
    if (ar_likely(ar_load_acquire(&guard->favoured) == self))
        return true;
    ar_store_release(&self->inside, 0);
    return false;
}

void ar_guard_lock(struct ar_guard *guard);
/* The same, but sleeps for no longer than this. False if the holder stays, as when off its CPU. */
bool ar_guard_try_lock(struct ar_guard *guard, uint64_t patience_ns);
/* The same for a guard that is being reused: a bias that its last users earned ends. */
void ar_guard_lock_afresh(struct ar_guard *guard, bool single_threaded);
void ar_guard_unlock(struct ar_guard *guard);

AR_INLINE void ar_guard_enter(struct ar_guard *guard)
{
    if (!ar_guard_try_bias(guard))
        ar_guard_lock(guard);
}

AR_INLINE void ar_guard_leave(struct ar_guard *guard)
{
    if (ar_likely(!ar_guard_self->has_lock))
        ar_guard_leave_bias();
    else
        ar_guard_unlock(guard);
}

/* From inside one guard, takes another that comes later in the lock order. */
void ar_guard_lock_second(struct ar_guard *guard);
void ar_guard_unlock_second(struct ar_guard *guard);

/*
 * A hazard pointer, for looking at an object without its guard. Set it, and then check that the
 * object can still be reached; end with NULL. Whoever frees the object asks first.
 */
void ar_guard_set_hazard(const void *object);
bool ar_guard_is_hazard(const void *object);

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

static inline bool ar_guard_is_inside(void)
{
    return ar_load_relaxed(&ar_guard_self->inside) && ar_guard_self->id;
}

static inline bool ar_guard_is_helper(void)
{
    return ar_guard_self->never_favoured;
}

void ar_guards_reset_in_child(void);

/* Makes other threads pass a barrier, by a command of membarrier(2) that we registered for. */
void ar_membarrier(int command);

/* One step of a wait: spins at first, then sleeps. `round` starts at zero. */
void ar_backoff(uint32_t *round);
