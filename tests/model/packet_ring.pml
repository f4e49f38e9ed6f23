/*
 * The proxy's src/proxy/packet_ring.c, with the daemon's data thread as its reader. No place is
 * used by both sides at once, and the reader does not sleep on a packet.
 */
#define WITHOUT_RELEASE_OF_WRITTEN (mutant == 1)
#define WITHOUT_ACQUIRE_OF_WRITTEN (mutant == 2)
#define WITHOUT_RELEASE_OF_RELEASED (mutant == 3)
#define WITHOUT_ACQUIRE_OF_RELEASED (mutant == 4)
#define WITHOUT_FENCE_AFTER_PUBLISHING (mutant == 5)
#define WITHOUT_FENCE_AFTER_ASKING (mutant == 6)
#define WITHOUT_LAST_LOOK_BEFORE_SLEEPING (mutant == 7)

#define PLACES 2
#define PACKETS 3

#define WRITTEN 0
#define RELEASED 1
#define WANTS_BELL 2
#define PLACE(position) (3 + position % PLACES)
#define CELLS (3 + PLACES)
#define THREADS 2
#define HISTORY 12
#include "memory.pml"

bool rung;
byte taken;

proctype writer(byte self) {
    byte position, limit, seen;

    do
    :: position < PACKETS ->
        do
        :: position - limit == PLACES ->
end:        NEWEST(RELEASED) != limit;
            load(RELEASED, limit, !WITHOUT_ACQUIRE_OF_RELEASED)
        :: else -> break
        od;
        skip;
        use(PLACE(position));
        position++;
        store(WRITTEN, position, !WITHOUT_RELEASE_OF_WRITTEN);
        fence_if(!WITHOUT_FENCE_AFTER_PUBLISHING);
        load(WANTS_BELL, seen, RELAXED);
        if
        :: seen -> exchange(WANTS_BELL, false, seen); rung = rung || seen
        :: else
        fi;
        seen = 0
    :: else -> break
    od
}

proctype reader(byte self) {
    byte limit;

    do
    :: load(WRITTEN, limit, !WITHOUT_ACQUIRE_OF_WRITTEN);
        if
        :: taken < limit ->
            do
            :: taken < limit -> use(PLACE(taken)); taken++
            :: else -> break
            od;
            skip;
            store(RELEASED, taken, !WITHOUT_RELEASE_OF_RELEASED)
        :: else ->
            rung = false;
            store(WANTS_BELL, true, RELAXED);
            fence_if(!WITHOUT_FENCE_AFTER_ASKING);
            load(WRITTEN, limit, RELAXED);
end:        rung || (limit != taken && !WITHOUT_LAST_LOOK_BEFORE_SLEEPING)
        fi
    od
}

init {
    atomic { choose_mutant(); run writer(0); run reader(1) };
    timeout;
    assert(taken == PACKETS)
}
