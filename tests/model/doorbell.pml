/*
 * The progress thread's sleep: src/core/device/doorbell.h, src/core/process/progress.c and
 * ar_peer_wake(). The thread serves the engine after every summons.
 */
#define WITHOUT_LAST_LOOK_AT_THE_SUMMARY (mutant == 1)
#define WITHOUT_FENCE_BEFORE_SLEEPING (mutant == 2)
#define WITHOUT_A_NEW_EPOCH_FOR_EACH_SLEEP (mutant == 3)
#define WITHOUT_MARKING_THE_ENGINE_FIRST (mutant == 4)

#define SUMMONSES 2

#define WORK 0
#define WAITING 1
#define SUMMARY 2
#define EPOCH 3
#define CELLS 4
#define THREADS 2
#define HISTORY 11
#include "memory.pml"

bool woken; /* the thread's descriptor is readable */
byte served;

proctype peer(byte self) {
    byte work, seen, woken_epoch;

    for (work : 1 .. SUMMONSES) {
        store(WORK, work, RELEASE);
        exchange((WITHOUT_MARKING_THE_ENGINE_FIRST -> SUMMARY : WAITING), true, seen);
        exchange((WITHOUT_MARKING_THE_ENGINE_FIRST -> WAITING : SUMMARY), true, seen);
        load(EPOCH, seen, ACQUIRE);
        if
        :: seen % 2 && seen != woken_epoch -> woken = true; woken_epoch = seen
        :: else
        fi
    }
}

proctype progress(byte self) {
    byte seen, epoch;

    do
    :: true ->
        epoch = (WITHOUT_A_NEW_EPOCH_FOR_EACH_SLEEP -> 1 : epoch + 1);
        store(EPOCH, epoch, RELEASE);
        fence_if(!WITHOUT_FENCE_BEFORE_SLEEPING);
        load(SUMMARY, seen, ACQUIRE);
end:    atomic { woken || (seen && !WITHOUT_LAST_LOOK_AT_THE_SUMMARY) -> woken = false; epoch++ };
        store_in_order(EPOCH, epoch);
        load(SUMMARY, seen, RELAXED);
        if
        :: seen ->
            exchange(SUMMARY, false, seen);
            load(WAITING, seen, ACQUIRE);
            if
            :: seen -> exchange(WAITING, false, seen); load(WORK, served, ACQUIRE)
            :: else
            fi
        :: else
        fi
    od
}

init {
    atomic { choose_mutant(); run peer(0); run progress(1) };
    timeout;
    assert(served == SUMMONSES)
}
