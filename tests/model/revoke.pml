/*
 * Direct access and its end: src/link/local/mapped.h, direct.c and revoke.c. No byte lands once
 * the owner has taken access away, and a write that counts as done is in the owner's memory. The
 * owner may stop waiting at any moment, whether or not the peer is stopped.
 */
#define WITHOUT_FENCE_AFTER_ANNOUNCING (mutant == 1)
#define WITHOUT_FENCE_AFTER_CLOSING (mutant == 2)
#define WITHOUT_MEMBARRIER_AFTER_CLOSING (mutant == 3)
#define WITHOUT_FENCE_BEFORE_A_SYSTEM_CALL (mutant == 4)
#define WITHOUT_SECOND_LOOK_AT_THE_KEY (mutant == 5)
#define WITHOUT_RELEASE_OF_THE_FLAG (mutant == 6)
#define WITHOUT_MEMBARRIER_AFTER_OVERTAKING (mutant == 7)
#define WITHOUT_LOOK_AT_OVERTAKEN (mutant == 8)
#define WITHOUT_CANCELLING_THE_CALL (mutant == 9)
#define WITHOUT_SECOND_LOOK_AT_THE_THREADS (mutant == 10)

#define WRITES 2

#define CLOSED 0
#define GOES_DIRECT 1
#define BUSY 2
#define OVERTAKEN 3
#define LENGTH 4 /* of the system call */
#define PAGES 5
#define CELLS 6
#define THREADS 2
#define HISTORY 5
#include "memory.pml"

bool mapped; /* or else the peer uses a system call */
bool in_kernel;
bool swapped, revoked;
byte done, kept; /* the last write that the peer completed, and that the owner has */

inline write() {
    d_step { assert(swapped || !revoked); append(PAGES, number, RELAXED) }
}

inline write_mapped() {
    write();
    store(BUSY, false, !WITHOUT_RELEASE_OF_THE_FLAG);
    load(OVERTAKEN, seen, RELAXED);
    if
    :: seen && !WITHOUT_LOOK_AT_OVERTAKEN -> load(CLOSED, seen, ACQUIRE)
    :: else -> seen = false
    fi;
    done = (seen -> done : number)
}

/* The scheduler's locks order a change of a thread's state. */
inline write_by_system_call() {
    atomic { in_kernel = true; fence_if(true) };
    load(LENGTH, seen, RELAXED);
    if
    :: seen -> write(); done = number
    :: else
    fi;
    atomic { skip; fence_if(true); in_kernel = false };
    store(BUSY, false, RELEASE)
}

proctype peer(byte self) {
    byte number, seen;

    store(GOES_DIRECT, true, RELEASE);
    fence_if(!WITHOUT_FENCE_AFTER_ANNOUNCING);
    for (number : 1 .. WRITES) {
        load(CLOSED, seen, ACQUIRE);
        if
        :: seen -> break
        :: else
        fi;
        store(LENGTH, 1, RELAXED);
        store(BUSY, true, RELEASE);
        fence_if(!mapped && !WITHOUT_FENCE_BEFORE_A_SYSTEM_CALL);
        load(CLOSED, seen, ACQUIRE);
        if
        :: seen && !WITHOUT_SECOND_LOOK_AT_THE_KEY -> store(BUSY, false, RELEASE)
        :: else ->
            if
            :: mapped -> write_mapped()
            :: else -> write_by_system_call()
            fi
        fi
    }
}

inline await_peer() {
    do
    :: load(BUSY, seen, ACQUIRE);
        if
        :: !seen -> break
        :: seen
        :: seen && mapped ->
            store_in_order(OVERTAKEN, true);
            membarrier_if(!WITHOUT_MEMBARRIER_AFTER_OVERTAKING);
            swapped = true;
            break
        :: seen && !mapped && !cancelled ->
            cancelled = true;
            store_in_order(LENGTH, WITHOUT_CANCELLING_THE_CALL);
            if
            :: atomic { !in_kernel || WITHOUT_SECOND_LOOK_AT_THE_THREADS -> fence_if(true) };
                break
            :: true
            fi
        fi
    od
}

proctype owner(byte self) {
    byte seen;
    bool cancelled;

    store(CLOSED, true, RELEASE);
    fence_if(!WITHOUT_FENCE_AFTER_CLOSING);
    load(GOES_DIRECT, seen, ACQUIRE);
    if
    :: seen ->
        membarrier_if(mapped && !WITHOUT_MEMBARRIER_AFTER_CLOSING);
        await_peer()
    :: else
    fi;
    revoked = true;
    load(PAGES, kept, RELAXED)
}

init {
    atomic {
        choose_mutant();
        if
        :: mapped = true
        :: mapped = false
        fi;
        run peer(0);
        run owner(1)
    };
    timeout;
    assert(kept >= done)
}
