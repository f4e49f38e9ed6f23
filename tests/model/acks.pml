/*
 * Waking a program for an ACK: ar_wake_for_acks() of src/link/local/wake.c, outcome.c and
 * backstop.c. Here the backstop is the sleeper's own. No wake-up is lost and none is in vain,
 * wherever a responder stops or dies. Each request is signalled, and is a batch of its own.
 */
#define WITHOUT_LOOK_AT_THE_SEEN_HEAD (mutant == 1)
#define WITHOUT_BACKSTOP_AFTER_STARVING (mutant == 2)
#define WITHOUT_STARVING (mutant == 3)
#define WITHOUT_RENEWING_THE_BACKSTOP (mutant == 4)

#include "channel.pml"

byte requests[2], head[2], acked[2], seen_head[2];
bool starved[2];

#define AWAITS_HEAD (acked[PAIR] != requests[PAIR])

inline set_backstop_if(kept) {
    if
    :: kept && !backstop[PAIR] -> backstop[PAIR] = true; backstop_head[PAIR] = acked[PAIR]
    :: else
    fi
}

inline resume_waiting() {
    starved[PAIR] = false;
    set_backstop_if(AWAITS_HEAD && !WITHOUT_BACKSTOP_AFTER_STARVING)
}

/* polling.pml has the steps of this. */
inline starve() {
    starved[PAIR] = !WITHOUT_STARVING;
    if
    :: head[PAIR] != acked[PAIR] -> pending[PAIR] = true; summoned[engine] = true
    :: else
    fi
}

inline end_backstop() {
    if
    :: !AWAITS_HEAD
    :: AWAITS_HEAD && acked[PAIR] == head_before -> starve()
    :: else -> set_backstop_if(!WITHOUT_RENEWING_THE_BACKSTOP)
    fi;
    in_backstop = false;
    head_before = 0
}

#define REQUESTER_VARIABLES \
    RECEIVER_VARIABLES; byte head_before; bool has_looked, moved, in_backstop

/* `seen_head` is published after the completions are pushed. */
inline serve() {
    if
    :: d_step {
            IS_SERVING && !has_looked ->
            has_looked = true;
            count = head[PAIR] - acked[PAIR];
            moved = count > 0;
            acked[PAIR] = head[PAIR]
        }
    :: d_step { IS_SERVING && count && CAN_NOTIFY -> count--; notify() }
    :: d_step {
            IS_SERVING && has_looked && !count ->
            if
            :: moved && starved[PAIR] -> resume_waiting()
            :: else
            fi;
            if
            :: in_backstop -> end_backstop()
            :: else
            fi;
            seen_head[PAIR] = acked[PAIR];
            has_looked = false;
            moved = false;
            end_pair()
        }
    fi
}

inline fire_backstop(due) {
    d_step {
        IS_IDLE && backstop[due] && !entered[ENGINE_OF(due)] ->
        in_backstop = true;
        head_before = backstop_head[due];
        backstop[due] = false;
        backstop_head[due] = 0;
        engine = ENGINE_OF(due);
        marks[due] = true;
        enter_or_leave()
    }
}

/* A program that has not armed its CQ is owed no event. */
#define IS_SETTLED(pair) \
    (acked[pair] == head[pair] || stopped[pair] || tokens || word[CQ_OF(pair)] < ARMED)

inline check() {
    assert(IS_SETTLED(0) && IS_SETTLED(1))
}

inline forget_peer() {
    was_starved = false
}

inline end_turn(can_wait) {
    summoned[ENGINE_OF(self)] = summoned[ENGINE_OF(self)] || !can_wait;
    was_starved = false;
    unchanged[self] = false;
    peers = peers - (head[self] == requests[self]);
    goto end_turns
}

proctype responder(byte self) {
    bool was_starved;

end_turns:
    do
    :: atomic { head[self] < requests[self] -> head[self]++; may_fail() };
        was_starved = starved[self];
        atomic { pending[self] = true; may_fail() };
        atomic {
            if
            :: !was_starved && word[CQ_OF(self)] == ARMED -> unchanged[self] = true
            :: else -> end_turn((!was_starved))
            fi
        };
        atomic {
            if
            :: seen_head[self] == head[self] && !WITHOUT_LOOK_AT_THE_SEEN_HEAD -> end_turn(true)
            :: else -> valid[self] = true
            fi
        };
        signal_channel()
    od;
end_gone:
    false
}

proctype program(byte self) {
    REQUESTER_VARIABLES;

    run_program()
}

proctype progress(byte self) {
    REQUESTER_VARIABLES;

end:
    do
    :: make_progress()
    :: fire_backstop(0)
    :: fire_backstop(1)
    od
}

init {
    atomic {
        choose_mutant();
        if
        :: requests[0] = 3; peers = 1
        :: cqs = 2; engines = 2; requests[0] = 1; requests[1] = 1; peers = 2;
            mortal[1] = false;
            backstop[1] = true;
            run responder(1)
        fi;
        backstop[0] = true;
        run responder(0);
        run program(PROGRAM);
        run progress(PROGRESS)
    }
}
