/* ar_guard_synchronize() of src/base/guard.c: once it returns, no thread uses a closed key. */
#define WITHOUT_MEMBARRIER (mutant == 1)
#define WITHOUT_FENCE_AFTER_CLOSING (mutant == 2)
#define WITHOUT_FENCE_AFTER_PARKING (mutant == 3)
#define WITHOUT_RELEASE_ON_LEAVING (mutant == 4)
#define WITHOUT_WAITING_BEHIND_ANOTHERS_MARK (mutant == 5)
#define WITHOUT_ACQUIRE_IN_THE_WAIT (mutant == 6)

#define CLOSED 0
#define INSIDE 1
#define PARKED 2
#define REGION 3
#define CELLS 4
#define THREADS 3
#define HISTORY 7
#include "memory.pml"

#define GUARD 8
#define MARKS 7

/* Without it no guard is biased, and the exchange that takes the lock is a fence. */
bool have_membarrier;

proctype user(byte self) {
    byte sections;
    bool closed;

    do
    :: sections < 2 ->
        if
        :: true ->
            store_in_order(PARKED, true);
            store(PARKED, false, RELEASE);
            fence_if(!WITHOUT_FENCE_AFTER_PARKING)
        :: true
        fi;
        store(INSIDE, GUARD, RELEASE);
        fence_if(!have_membarrier);
        load(CLOSED, closed, ACQUIRE);
        if
        :: !closed -> use(REGION)
        :: else
        fi;
        sections++;
        store(INSIDE, 0, !WITHOUT_RELEASE_ON_LEAVING)
    :: else -> break
    od
}

inline mark_section() {
    load(INSIDE, marked, ACQUIRE);
    d_step {
        if
        :: marked == GUARD && NEWEST(INSIDE) == GUARD ->
            marked = GUARD + self;
            swap(INSIDE, marked, latest)
        :: marked == GUARD && NEWEST(INSIDE) != GUARD ->
            SEEN(INSIDE) = cells[INSIDE].newest;
            take(INSIDE, marked, ACQUIRE)
        :: else
        fi;
        marked = (marked & MARKS -> marked : 0)
    }
}

/* Another thread that synchronizes, for a key of its own. */
proctype marker(byte self) {
    byte marked, latest;

    mark_section()
}

proctype closer(byte self) {
    byte marked, latest;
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
        mark_section();
        latest = (WITHOUT_WAITING_BEHIND_ANOTHERS_MARK && marked != GUARD + self -> 0 : marked);
        do
        :: marked && latest == marked -> load(INSIDE, latest, !WITHOUT_ACQUIRE_IN_THE_WAIT)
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
        run closer(1);
        run marker(2)
    }
}
