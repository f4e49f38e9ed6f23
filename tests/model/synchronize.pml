/* ar_guard_synchronize() of src/base/guard.c: once it returns, no thread uses a closed key. */
#define WITHOUT_MEMBARRIER (mutant == 1)
#define WITHOUT_FENCE_AFTER_CLOSING (mutant == 2)
#define WITHOUT_FENCE_AFTER_PARKING (mutant == 3)
#define WITHOUT_RELEASE_ON_LEAVING (mutant == 4)

#define CLOSED 0
#define SECTIONS 1
#define PARKED 2
#define REGION 3
#define CELLS 4
#define THREADS 2
#define HISTORY 5
#include "memory.pml"

/* Without it no guard is biased, and the exchange that takes the lock is a fence. */
bool have_membarrier;

proctype user(byte self) {
    byte sections;
    bool closed;

    do
    :: sections < 4 ->
        if
        :: true ->
            store_in_order(PARKED, true);
            store(PARKED, false, RELEASE);
            fence_if(!WITHOUT_FENCE_AFTER_PARKING)
        :: true
        fi;
        store(SECTIONS, sections + 1, RELAXED);
        fence_if(!have_membarrier);
        load(CLOSED, closed, ACQUIRE);
        if
        :: !closed -> use(REGION)
        :: else
        fi;
        sections = sections + 2;
        store(SECTIONS, sections, !WITHOUT_RELEASE_ON_LEAVING)
    :: else -> break
    od
}

proctype closer(byte self) {
    byte first, latest;
    bool parked;

    store(CLOSED, true, RELEASE);
    fence_if(!WITHOUT_FENCE_AFTER_CLOSING);
    load(PARKED, parked, ACQUIRE);
    if
    :: !parked ->
        if
        :: have_membarrier -> membarrier_if(!WITHOUT_MEMBARRIER)
        :: else
        fi;
        load(SECTIONS, first, ACQUIRE);
        latest = first;
        do
        :: first % 2 && latest == first -> load(SECTIONS, latest, ACQUIRE)
        :: else -> break
        od
    :: else
    fi;
    use(REGION)
}

init {
    atomic {
        choose_mutant();
        if
        :: have_membarrier = true
        :: have_membarrier = false
        fi;
        run user(0);
        run closer(1)
    }
}
