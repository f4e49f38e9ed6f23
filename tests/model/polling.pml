/*
 * Handing an engine from a poller to the progress thread: src/core/device/polling.c and
 * src/link/local/serve.c. A peer sends while a program starts and stops polling, and no message is
 * left once all is quiet. doorbell.pml shows that a summons is always answered.
 */
#define WITHOUT_MEMBARRIER_ON_UNWATCHING (mutant == 1)
#define WITHOUT_LAST_LOOK_AT_THE_RING (mutant == 2)
#define WITHOUT_LAST_LOOK_AT_THE_BELL (mutant == 3)
#define WITHOUT_FENCE_WHEN_POLLING_STOPS (mutant == 4)

#define MESSAGES 2

#define SENT 0
#define WATCHED 1
#define PENDING 2
#define POLLING 3
#define CELLS 4
#define THREADS 2
#define HISTORY 8
#include "memory.pml"

bool summoned;
View summoner;
byte handled;

inline summon() {
    d_step { join(summoner, views[self]); summoned = true }
}

inline ring() {
    exchange(PENDING, true, seen);
    load(POLLING, seen, ACQUIRE);
    if
    :: !seen -> summon()
    :: else
    fi
}

inline serve() {
    if
    :: watched -> load(SENT, handled, ACQUIRE)
    :: else
    fi;
    load(PENDING, seen, RELAXED);
    if
    :: seen ->
        exchange(PENDING, false, seen);
        load(SENT, handled, ACQUIRE);
        if
        :: polling && !watched -> watched = true; store_in_order(WATCHED, true)
        :: else
        fi
    :: else
    fi
}

inline stop_polling() {
    polling = false;
    store(POLLING, false, RELEASE);
    fence_if(!WITHOUT_FENCE_WHEN_POLLING_STOPS);
    if
    :: watched ->
        watched = false;
        store_in_order(WATCHED, false);
        membarrier_if(!WITHOUT_MEMBARRIER_ON_UNWATCHING);
        load(SENT, seen, ACQUIRE);
        if
        :: seen != handled && !WITHOUT_LAST_LOOK_AT_THE_RING -> ring()
        :: else
        fi
    :: else
    fi;
    load(PENDING, seen, ACQUIRE);
    if
    :: seen && !WITHOUT_LAST_LOOK_AT_THE_BELL -> summon()
    :: else
    fi
}

proctype peer(byte self) {
    byte sent, seen;

    for (sent : 1 .. MESSAGES) {
        store(SENT, sent, RELEASE);
        load(WATCHED, seen, RELAXED);
        if
        :: !seen -> ring()
        :: else
        fi
    }
}

/* Whoever is inside the engine. Its guard makes the poller and the progress thread as one. */
proctype engine(byte self) {
    byte seen, polls;
    bool polling, watched;

end:
    do
    :: d_step { summoned -> summoned = false; join(views[self], summoner) };
        serve()
    :: polls < 2 && (polling || !polls) ->
        polls++;
        if
        :: !polling -> polling = true; store_in_order(POLLING, true)
        :: else
        fi;
        serve()
    :: polling -> stop_polling()
    od
}

init {
    atomic { choose_mutant(); run peer(0); run engine(1) };
    timeout;
    assert(handled == MESSAGES)
}
