/*
 * Handing an engine from a poller to the progress thread: src/core/device/polling.c, and bell.c and
 * serve.c of src/link/local. While a program starts and stops polling, a peer sends or moves its
 * head. Once all is quiet, no message is left and the ring pair is not starved. doorbell.pml shows
 * that a summons is always answered, and wake.pml what happens if the program is woken instead.
 */
#define WITHOUT_MEMBARRIER_ON_UNWATCHING (mutant == 1)
#define WITHOUT_LAST_LOOK_AT_THE_RING (mutant == 2)
#define WITHOUT_LAST_LOOK_AT_THE_BELL (mutant == 3)
#define WITHOUT_FENCE_WHEN_POLLING_ENDS (mutant == 4)
#define WITHOUT_CATCHING_UP_AFTER_THE_END (mutant == 5)
#define WITHOUT_FENCE_AFTER_STARVING (mutant == 6)
#define WITHOUT_LAST_LOOK_AT_THE_HEAD (mutant == 7)
#define WITHOUT_FENCE_AFTER_MOVING_THE_HEAD (mutant == 8)
#define WITHOUT_SHOWING_STARVATION_ON_UNWATCHING (mutant == 9)

#define MESSAGES (acks -> 1 : 2)

#define SENT 0 /* or the peer's head */
#define WATCHED 1
#define PENDING 2
#define POLLING 3
#define STARVED 4
#define CELLS 5
#define THREADS 2
#define HISTORY 10
#include "memory.pml"

bool acks, starved;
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

inline show_starved(value) {
    if
    :: acks -> store_in_order(STARVED, value)
    :: else
    fi
}

inline take_arrivals() {
    load(SENT, handled, ACQUIRE);
    if
    :: starved && handled ->
        starved = false;
        if
        :: !watched -> show_starved(false)
        :: else
        fi
    :: else
    fi
}

inline serve() {
    if
    :: watched -> take_arrivals()
    :: else
    fi;
    load(PENDING, seen, RELAXED);
    if
    :: seen ->
        exchange(PENDING, false, seen);
        take_arrivals();
        if
        :: polling && !watched -> watch()
        :: else
        fi
    :: else
    fi
}

inline watch() {
    watched = true;
    show_starved(false);
    store_in_order(WATCHED, true)
}

inline unwatch() {
    watched = false;
    show_starved(starved && !WITHOUT_SHOWING_STARVATION_ON_UNWATCHING);
    store_in_order(WATCHED, false);
    membarrier_if(!WITHOUT_MEMBARRIER_ON_UNWATCHING);
    load(SENT, seen, ACQUIRE);
    if
    :: seen != handled && !WITHOUT_LAST_LOOK_AT_THE_RING -> exchange(PENDING, true, seen)
    :: else
    fi
}

inline end_polling() {
    polling = false;
    store(POLLING, false, RELEASE);
    fence_if(!WITHOUT_FENCE_WHEN_POLLING_ENDS);
    if
    :: watched -> unwatch()
    :: else
    fi
}

inline starve() {
    starved = true;
    if
    :: !watched ->
        store(STARVED, true, RELEASE);
        fence_if(!WITHOUT_FENCE_AFTER_STARVING);
        load(SENT, seen, RELAXED);
        if
        :: seen != handled && !WITHOUT_LAST_LOOK_AT_THE_HEAD -> ring()
        :: else
        fi
    :: else
    fi
}

/* The ACKs are such as can wait, and only reliable requests leave a mark for them. */
inline wake_for_acks() {
    fence_if(!WITHOUT_FENCE_AFTER_MOVING_THE_HEAD);
    load(STARVED, seen, ACQUIRE);
    if
    :: seen -> ring()
    :: !seen -> exchange(PENDING, true, seen)
    :: !seen
    fi
}

proctype peer(byte self) {
    byte sent, seen;

    for (sent : 1 .. MESSAGES) {
        store(SENT, sent, RELEASE);
        load(WATCHED, seen, RELAXED);
        if
        :: !seen && acks -> wake_for_acks()
        :: !seen && !acks -> ring()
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
        :: !polling ->
            polling = true;
            store_in_order(POLLING, true);
            if
            :: acks -> watch() /* it awaits the head */
            :: true
            fi
        :: else
        fi;
        serve()
    :: acks && !starved && !handled -> starve()
    :: watched -> unwatch() /* it is idle */
    :: polling ->
        end_polling();
        if
        :: true -> /* ar_polling_stop() */
            load(PENDING, seen, ACQUIRE);
            if
            :: seen && !WITHOUT_LAST_LOOK_AT_THE_BELL -> summon()
            :: else
            fi
        :: !WITHOUT_CATCHING_UP_AFTER_THE_END -> serve() /* ar_req_notify_cq() */
        :: WITHOUT_CATCHING_UP_AFTER_THE_END
        fi
    od
}

init {
    atomic {
        choose_mutant();
        if
        :: acks = true
        :: acks = false
        fi;
        run peer(0);
        run engine(1)
    };
    timeout;
    assert(acks && !starved || handled == MESSAGES && !starved)
}
