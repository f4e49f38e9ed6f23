/*
 * Waking a program for a message: ar_wake_for_request() of src/link/local/wake.c, and backstop.c.
 * No wake-up is lost and none is in vain, wherever a sender stops or dies. In the plain case, of
 * one live sender and a sleeping program, neither the progress thread nor any timer is needed.
 */
#define WITHOUT_THE_BACKSTOP (mutant == 1)
#define WITHOUT_LOOK_AT_THE_HEAD (mutant == 2)
#define WITHOUT_SIGNALLING (mutant == 3)
#define WITHOUT_RENEWING_THE_BACKSTOP (mutant == 4)

#include "channel.pml"

bool plain, asleep;
byte sent[2], taken[2], head[2];

inline serve() {
    if
    :: d_step { IS_SERVING && taken[PAIR] != sent[PAIR] && CAN_NOTIFY -> taken[PAIR]++; notify() }
    :: d_step { IS_SERVING && taken[PAIR] == sent[PAIR] -> head[PAIR] = taken[PAIR]; end_pair() }
    fi
}

#define IS_SETTLED(pair) (taken[pair] == sent[pair] || stopped[pair] || tokens)

inline check() {
    assert(IS_SETTLED(0) && IS_SETTLED(1))
}

inline forget_peer() {
    backstop[self] = false;
    backstop_head[self] = 0
}

inline end_turn(left_to_program) {
    if
    :: left_to_program -> backstop[self] = !WITHOUT_THE_BACKSTOP && !plain
    :: else -> assert(!plain); summoned[ENGINE_OF(self)] = true
    fi;
    unchanged[self] = false;
    peers = peers - (sent[self] == messages);
    goto end_turns
}

inline fire_backstop() {
    backstop[self] = false;
    if
    :: head[self] == sent[self]
    :: head[self] != sent[self] && head[self] != backstop_head[self] ->
        backstop[self] = !WITHOUT_RENEWING_THE_BACKSTOP
    :: else -> summoned[ENGINE_OF(self)] = true
    fi;
    backstop_head[self] = (backstop[self] || sent[self] < messages -> head[self] : 0)
}

proctype sender(byte self; byte messages) {
end_turns:
    do
    :: atomic {
            sent[self] < messages && (!plain || asleep && !tokens) ->
            sent[self]++;
            may_fail()
        };
        atomic { pending[self] = true; may_fail() };
        atomic {
            if
            :: word[CQ_OF(self)] == ARMED && !WITHOUT_SIGNALLING -> unchanged[self] = true
            :: else -> end_turn((IS_AWAKE(CQ_OF(self)) || head[self] == sent[self]))
            fi
        };
        atomic {
            if
            :: head[self] == sent[self] && !WITHOUT_LOOK_AT_THE_HEAD -> end_turn(true)
            :: else -> valid[self] = true
            fi
        };
        signal_channel()
    :: d_step { backstop[self] -> fire_backstop() }
    od;
end_gone:
    false
}

proctype program(byte self) {
    RECEIVER_VARIABLES;

    run_program()
}

/* The program of the plain case. */
proctype sleeper(byte self) {
    RECEIVER_VARIABLES;

end_idle:
    do
    :: arm(0)
    :: d_step { IS_IDLE && word[0] >= ARMED && !asleep -> asleep = true }
    :: d_step { asleep && tokens -> asleep = false; tokens--; has_token = true }
    :: take_event()
    :: work()
    :: d_step { asleep && !peers && !tokens -> assert(taken[0] == 3) }
    :: d_step { rescues[0] -> assert(false) } /* it would wake the progress thread */
    od
}

proctype progress(byte self) {
    RECEIVER_VARIABLES;

end:
    do
    :: make_progress()
    od
}

init {
    atomic {
        choose_mutant();
        if
        :: plain = true; mortal[0] = false; peers = 1; run sender(0, 3); run sleeper(PROGRAM)
        :: if
            :: peers = 1; run sender(0, 3)
            :: if
                :: true
                :: cqs = 2
                :: cqs = 2; engines = 2
                fi;
                peers = 2;
                run sender(0, 1);
                run sender(1, 1)
            fi;
            run program(PROGRAM);
            run progress(PROGRESS)
        fi
    }
}
