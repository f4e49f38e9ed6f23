/*
 * Arming a CQ while a peer sends a message or an ACK: ar_cq_arm() of src/core/queue/channel.c, and
 * src/link/local/wake.c. With no backstop to help, an armed CQ misses nothing, and a signal always
 * has a completion behind it.
 */
#define WITHOUT_FENCE_AFTER_ARMING (mutant == 1)
#define WITHOUT_CATCHING_UP_AFTER_ARMING (mutant == 2)
#define WITHOUT_MARKING_BEFORE_THE_LOOK (mutant == 3)
#define WITHOUT_LOOKING_AT_THE_WORD_FIRST (mutant == 4)
#define WITHOUT_ACQUIRE_OF_THE_WORD (mutant == 5)

#define MESSAGES 2

#define SENT 0
#define PENDING 1
#define WORD 2
#define HEAD 3 /* `request_head`, or for ACKs `seen_head` */
#define CELLS 4
#define THREADS 2
#define HISTORY 9
#include "memory.pml"

#define UNARMED 0
#define FIRED 1
#define ARMED 2
#define SIGNALLED 3
#define STATE(word) ((word) % 4)
#define NEXT_WORD(state) ((NEWEST(WORD) | 3) + 1 + state)

bool acks, armed, summoned;
byte taken;

proctype peer(byte self) {
    byte sent, word, head, seen;

    for (sent : 1 .. MESSAGES) {
        store(SENT, sent, RELEASE);
        if
        :: !WITHOUT_MARKING_BEFORE_THE_LOOK -> exchange(PENDING, true, seen)
        :: else -> fence_if(true)
        fi;
        if
        :: WITHOUT_LOOKING_AT_THE_WORD_FIRST -> load(HEAD, head, ACQUIRE); load(WORD, word, ACQUIRE)
        :: else -> load(WORD, word, !WITHOUT_ACQUIRE_OF_THE_WORD); load(HEAD, head, ACQUIRE)
        fi;
        d_step {
            if
            :: STATE(word) == ARMED && head != sent ->
                if
                :: NEWEST(WORD) == word -> swap(WORD, word + SIGNALLED - ARMED, seen)
                :: else -> summoned = summoned || STATE(NEWEST(WORD)) == ARMED
                fi
            :: else
            fi;
            word = 0; head = 0; seen = 0
        };
        if
        :: WITHOUT_MARKING_BEFORE_THE_LOOK -> exchange(PENDING, true, seen)
        :: else
        fi
    }
}

inline publish(state, fences) {
    d_step { seen = NEXT_WORD(state); append(WORD, seen, RELEASE); seen = 0; fence_if(fences) }
}

inline serve() {
    load(SENT, sent, ACQUIRE);
    if
    :: sent != taken ->
        taken = sent;
        if
        :: acks -> store(HEAD, taken, RELEASE)
        :: else
        fi;
        if
        :: armed -> armed = false; publish(FIRED, true)
        :: else
        fi;
        if
        :: !acks -> store(HEAD, taken, RELEASE)
        :: else
        fi
    :: else
    fi
}

/* It may take what has no mark yet, as after an earlier mark or at a backstop. */
proctype program(byte self) {
    byte sent, seen, armings;

    do
    :: !armed && armings < 2 ->
        armings++;
        armed = true;
        publish(ARMED, !WITHOUT_FENCE_AFTER_ARMING);
        load(PENDING, seen, ACQUIRE);
        if
        :: seen && !WITHOUT_CATCHING_UP_AFTER_ARMING -> exchange(PENDING, false, seen); serve()
        :: else
        fi
    :: serve()
    :: break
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
        run program(1)
    };
    timeout;
    assert(STATE(NEWEST(WORD)) != ARMED || taken == MESSAGES || summoned);
    assert(STATE(NEWEST(WORD)) != SIGNALLED || taken != MESSAGES)
}
