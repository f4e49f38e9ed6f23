/* The biased lock of src/base/guard.h: no two threads are ever inside at once. */
#define WITHOUT_MEMBARRIER (mutant == 1)
#define WITHOUT_SECOND_LOOK_AT_THE_BIAS (mutant == 2)
#define WITHOUT_WAIT_FOR_THE_FAVOURED (mutant == 3)
#define WITHOUT_RELEASE_ON_LEAVING (mutant == 4)
#define WITHOUT_ACQUIRE_IN_THE_WAIT (mutant == 5)
#define WITHOUT_RELEASE_OF_THE_LOCK (mutant == 6)

#define FAVOURED 0 /* a thread's number plus one */
#define LOCKED 1
#define GUARDED 2
#define INSIDE(thread) (3 + thread)
#define CELLS 5
#define THREADS 2
#define HISTORY 11
#include "memory.pml"

inline try_bias() {
    load(FAVOURED, seen, RELAXED);
    if
    :: seen == self + 1 ->
        store(INSIDE(self), true, RELAXED);
        load(FAVOURED, seen, ACQUIRE);
        biased = seen == self + 1 || WITHOUT_SECOND_LOOK_AT_THE_BIAS;
        if
        :: !biased -> store(INSIDE(self), false, RELEASE)
        :: else
        fi
    :: else -> biased = false
    fi
}

inline lock() {
    d_step { !NEWEST(LOCKED) -> swap(LOCKED, true, seen) };
    load(FAVOURED, favoured, RELAXED);
    if
    :: favoured ->
        store_in_order(FAVOURED, 0);
        membarrier_if(!WITHOUT_MEMBARRIER);
        do
        :: load(INSIDE(favoured - 1), seen, !WITHOUT_ACQUIRE_IN_THE_WAIT);
            if
            :: !seen || WITHOUT_WAIT_FOR_THE_FAVOURED -> break
            :: else
            fi
        od
    :: else
    fi;
    favoured = 0
}

/* Any streak may be long enough to gain the bias. */
inline unlock() {
    if
    :: true -> store(FAVOURED, self + 1, RELAXED)
    :: true
    fi;
    store(LOCKED, false, !WITHOUT_RELEASE_OF_THE_LOCK)
}

proctype thread(byte self; byte entries) {
    byte seen, favoured;
    bool biased;

    do
    :: entries ->
        try_bias();
        if
        :: biased -> use(GUARDED); store(INSIDE(self), false, !WITHOUT_RELEASE_ON_LEAVING)
        :: else -> lock(); use(GUARDED); unlock()
        fi;
        entries--
    :: else -> break
    od
}

init {
    atomic { choose_mutant(); run thread(0, 3); run thread(1, 2) }
}
