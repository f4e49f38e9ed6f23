/*
 * The biased lock of src/base/guard.h and guard.c: no two threads are ever inside at once. It
 * starts biased to thread 0. futex.pml has the wait for the lock.
 */
#define WITHOUT_MEMBARRIER (mutant == 1)
#define WITHOUT_LOOKING_AT_THE_BIAS_LAST (mutant == 2)
#define WITHOUT_WAIT_FOR_THE_EVICTED (mutant == 3)
#define WITHOUT_RELEASE_ON_LEAVING (mutant == 4)
#define WITHOUT_ACQUIRE_IN_THE_WAIT (mutant == 5)
#define WITHOUT_RELEASE_OF_THE_LOCK (mutant == 6)
#define WITHOUT_REMEMBERING_THE_EVICTED (mutant == 7)

#define FAVOURED 0 /* a thread's number plus one */
#define LOCKED 1
#define GUARDED 2
#define INSIDE(thread) (3 + thread)
#define CELLS 5
#define THREADS 2
#define HISTORY 9
#include "memory.pml"

#define OUTSIDE 0
#define BY_BIAS 1
#define BY_LOCK 2

byte evicted; /* under the lock; a thread's number plus one */

inline try_bias() {
    if
    :: WITHOUT_LOOKING_AT_THE_BIAS_LAST ->
        load(FAVOURED, seen, ACQUIRE);
        store(INSIDE(self), BY_BIAS, RELEASE)
    :: else ->
        store(INSIDE(self), BY_BIAS, RELEASE);
        load(FAVOURED, seen, ACQUIRE)
    fi;
    if
    :: d_step { seen == self + 1 -> entered = true }
    :: else -> store(INSIDE(self), OUTSIDE, RELEASE)
    fi
}

/* Any entry may be ar_guard_try_lock(), which gives up on a thread that stays inside. */
inline evict() {
    load(FAVOURED, seen, RELAXED);
    if
    :: seen ->
        store_in_order(FAVOURED, 0);
        if
        :: seen != self + 1 -> evicted = seen; membarrier_if(!WITHOUT_MEMBARRIER)
        :: else
        fi
    :: else
    fi;
    do
    :: evicted ->
        load(INSIDE(evicted - 1), seen, !WITHOUT_ACQUIRE_IN_THE_WAIT);
        if
        :: seen != BY_BIAS || WITHOUT_WAIT_FOR_THE_EVICTED -> evicted = 0
        :: seen == BY_BIAS
        :: seen == BY_BIAS -> evicted = (WITHOUT_REMEMBERING_THE_EVICTED -> 0 : evicted); break
        fi
    :: else -> entered = true; break
    od
}

inline unlock() {
    d_step {
        append(LOCKED, false, !WITHOUT_RELEASE_OF_THE_LOCK);
        fence_if(!WITHOUT_RELEASE_OF_THE_LOCK)
    };
    store(INSIDE(self), OUTSIDE, RELEASE)
}

proctype thread(byte self; byte entries) {
    byte seen;
    bool entered;

    do
    :: entries ->
        try_bias();
        if
        :: entered -> use(GUARDED); store(INSIDE(self), OUTSIDE, !WITHOUT_RELEASE_ON_LEAVING)
        :: else ->
            store(INSIDE(self), BY_LOCK, RELEASE);
            d_step { !NEWEST(LOCKED) -> swap(LOCKED, true, seen) };
            evict();
            /* Any streak may be long enough to gain the bias. */
            if
            :: entered -> use(GUARDED); store(FAVOURED, self + 1, RELAXED)
            :: entered -> use(GUARDED)
            :: else
            fi;
            unlock()
        fi;
        d_step { entries--; entered = false; seen = 0 }
    :: else -> break
    od
}

init {
    atomic { choose_mutant(); NEWEST(FAVOURED) = 1; run thread(0, 2); run thread(1, 2) }
}
