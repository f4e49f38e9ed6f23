/*
 * Sleeping for the lock of src/base/guard.c: no thread is left asleep. Every change of the lock is
 * a read-modify-write, so memory is taken as ordered here. Any spin may end without the lock.
 */
#define WITHOUT_WAKING (mutant == 1)
#define WITHOUT_SPEAKING_FOR_OTHER_SLEEPERS (mutant == 2)
#define WITHOUT_THE_KERNELS_LOOK_AT_THE_LOCK (mutant == 3)

#include "mutant.pml"

#define FREE 0
#define TAKEN 1
#define TAKEN_WITH_SLEEPERS 2

byte lock, holders;
bool asleep[3];

inline spin_for_lock(state) {
    if
    :: d_step { lock == FREE -> lock = state; taken = true }
    :: true
    fi
}

inline futex_wait() {
    asleep[self] = lock == TAKEN_WITH_SLEEPERS || WITHOUT_THE_KERNELS_LOOK_AT_THE_LOCK;
    !asleep[self]
}

inline futex_wake() {
    atomic {
        if
        :: asleep[0] -> asleep[0] = false
        :: asleep[1] -> asleep[1] = false
        :: asleep[2] -> asleep[2] = false
        :: else
        fi
    }
}

proctype thread(byte self) {
    byte entry;
    bool taken, wakes;

    for (entry : 1 .. 2) {
        spin_for_lock(TAKEN);
        do
        :: taken -> break
        :: else ->
            d_step { taken = lock == FREE; lock = TAKEN_WITH_SLEEPERS };
            if
            :: !taken ->
                futex_wait();
                spin_for_lock((WITHOUT_SPEAKING_FOR_OTHER_SLEEPERS -> TAKEN : TAKEN_WITH_SLEEPERS))
            :: else
            fi
        od;
        atomic { holders++; assert(holders == 1) };
        d_step { holders--; wakes = lock == TAKEN_WITH_SLEEPERS; lock = FREE; taken = false };
        if
        :: wakes && !WITHOUT_WAKING -> futex_wake()
        :: else
        fi;
        wakes = false
    }
}

init {
    atomic { choose_mutant(); run thread(0); run thread(1); run thread(2) };
    timeout;
    assert(!asleep[0] && !asleep[1] && !asleep[2])
}
