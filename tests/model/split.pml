/*
 * A write that is split in two chunks: src/link/local/split.c. Its last word lands
 * once and last, and none of it lands after the next request. The leader may stop waiting at any
 * moment, and a chunk of the helper's may fail. The flags are read-modify-writes or fenced, so
 * memory is taken as ordered here.
 */
#define WITHOUT_HOLDING_THE_TAIL (mutant == 1)
#define WITHOUT_COUNTING_OWN_CHUNKS (mutant == 2)
#define WITHOUT_SECOND_LOOK_AT_THE_OFFER (mutant == 3)
#define WITHOUT_WAITING_FOR_THE_FLAG (mutant == 4)
#define WITHOUT_LOOK_AT_THE_TAIL (mutant == 5)
#define WITHOUT_CONFIRMING_BY_THE_RING (mutant == 6)

#define CELLS 1
#define THREADS 2
#define HISTORY 2
#include "memory.pml"

mtype = { HELD, OPEN, TAKEN };

bool offered = true, unclaimed = true; /* the second chunk */
mtype tail = HELD;
bool busy, reported_chunk, reported_tail;
bool helper_left; /* and so goes on to the ring */
bool first_landed, second_landed, tail_landed, next_landed;

inline land_second() {
    d_step { assert(!tail_landed && !next_landed); second_landed = true }
}

inline land_tail() {
    d_step { assert(first_landed && second_landed && !tail_landed && !next_landed); tail_landed = true }
}

proctype leader() {
    bool mine, taken;

    first_landed = true;
    atomic { mine = unclaimed; unclaimed = false };
    if
    :: !mine ->
        tail = (tail == HELD -> OPEN : tail);
        if
        :: reported_tail -> taken = true
        :: true ->
            atomic { offered = false; taken = (tail == TAKEN && !WITHOUT_LOOK_AT_THE_TAIL) };
            if
            :: taken -> helper_left || WITHOUT_CONFIRMING_BY_THE_RING
            :: else -> reported_chunk || !busy || WITHOUT_WAITING_FOR_THE_FLAG
            fi
        fi
    :: else
    fi;
    if
    :: !taken ->
        if
        :: !reported_chunk -> land_second()
        :: else
        fi;
        land_tail()
    :: else
    fi;
    d_step { assert(tail_landed); next_landed = true }
}

proctype helper() {
    bool claimed, taken;

    atomic { claimed = offered && unclaimed; unclaimed = unclaimed && !claimed };
    if
    :: claimed ->
        busy = true;
        if
        :: offered || WITHOUT_SECOND_LOOK_AT_THE_OFFER -> land_second(); busy = false; reported_chunk = true
        :: true -> busy = false
        fi;
        atomic {
            taken = offered && (tail == OPEN || WITHOUT_HOLDING_THE_TAIL) &&
                    (reported_chunk || WITHOUT_COUNTING_OWN_CHUNKS);
            tail = (taken -> TAKEN : tail)
        };
        if
        :: taken -> land_tail(); reported_tail = true
        :: else
        fi
    :: else
    fi;
    helper_left = true
}

init {
    atomic {
        choose_mutant();
        run leader();
        run helper()
    }
}
