/*
 * A completion channel, for wake.pml and acks.pml: src/core/queue/channel.c, and signal_channel()
 * of src/link/local/wake.c. Memory is taken as ordered here, and arming.pml shows why it may be.
 *
 * There are one or two ring pairs, CQs and engines. No engine counts as polled: that is
 * polling.pml. A model defines serve(), a step in a ring pair, and check(), for when all is quiet.
 */
#define WITHOUT_THE_RESCUE (mutant == 11)
#define WITHOUT_RESCUE_BEHIND_ANOTHER_EVENT (mutant == 12)
#define WITHOUT_CANCELLING_WRITES (mutant == 13)
#define WITHOUT_CHOOSING_THE_TOKEN_FIRST (mutant == 14)
#define WITHOUT_DRAINING_THE_SURPLUS (mutant == 15)
#define WITHOUT_SPARING_A_SIGNALLED_CQ_ITS_TOKEN (mutant == 16)
#define WITHOUT_COUNTING_CHANGES_OF_THE_WORD (mutant == 17)
#define WITHOUT_DRAINING_ON_A_HANG_UP (mutant == 18)

#include "mutant.pml"

#define UNARMED 0
#define FIRED 1
#define ARMED 2
#define SIGNALLED 3

/* Threads. A peer's number is that of its ring pair. */
#define PROGRAM 2
#define PROGRESS 3

byte cqs = 1, engines = 1;
#define CQ_OF(pair) ((pair) % cqs)
#define ENGINE_OF(pair_or_cq) ((pair_or_cq) % engines)

byte word[2] = ARMED;
bool unchanged[2]; /* the count in the word is still the one that this peer saw */
bool valid[4];     /* the token that this thread chose has not been cleared */
byte tokens;       /* in the eventfd */

byte events;
bool locked, has_surplus;
bool rescues[2]; /* a CQ's timer is set, and `times_emptied` is still as it was then */

bool entered[2], summoned[2];
bool pending[2], backstop[2], stopped[2], hung_up[2];
byte backstop_head[2];
bool mortal[2] = true;
byte peers; /* that have more to do */

#define SIGNALS ((word[0] == SIGNALLED) + (word[1] == SIGNALLED))
#define IS_AWAKE(cq) (word[cq] == FIRED || word[cq] == SIGNALLED)

inline change_word(changed, arming) {
    word[changed] = arming;
    unchanged[0] = unchanged[0] && CQ_OF(0) != changed;
    unchanged[1] = unchanged[1] && CQ_OF(1) != changed
}

inline write_token() {
    tokens = tokens + valid[self];
    valid[self] = false
}

/* The peers. A model defines end_turn(), and forget_peer() for what a lost peer leaves undone. */

/* A peer that stops and goes on is only slow. One that stays stopped must not harm the others. */
inline may_fail() {
    if
    :: true
    :: mortal[self] ->
        if
        :: stopped[self] = true
        :: hung_up[self] = true
        fi;
        peers--;
        valid[self] = false;
        forget_peer();
        goto end_gone
    fi
}

/* After the peer has found the word armed, and has chosen a token. */
inline signal_channel() {
    atomic {
        if
        :: unchanged[self] || WITHOUT_COUNTING_CHANGES_OF_THE_WORD && word[CQ_OF(self)] == ARMED ->
            change_word(CQ_OF(self), SIGNALLED);
            may_fail()
        :: else ->
            valid[self] = false;
            end_turn(IS_AWAKE(CQ_OF(self)))
        fi
    };
    atomic {
        valid[self] = valid[self] || WITHOUT_CHOOSING_THE_TOKEN_FIRST;
        write_token();
        may_fail();
        end_turn(true)
    }
}

/* Inside an engine. A thread is there for as long as it has marks of ring pairs to serve. */

#define RECEIVER_VARIABLES byte engine, count; bool marks[2], has_token
#define IS_INSIDE (marks[0] || marks[1])
#define IS_IDLE (!IS_INSIDE && !has_token)
#define PAIR (marks[0] -> 0 : 1)

inline enter_or_leave() {
    entered[engine] = IS_INSIDE;
    engine = (IS_INSIDE -> engine : 0);
    /* A signal has a completion behind it. */
    assert(IS_INSIDE || !has_token || events)
}

inline catch_up(served) {
    engine = served;
    marks[0] = pending[0] && ENGINE_OF(0) == engine;
    marks[1] = pending[1] && ENGINE_OF(1) == engine;
    pending[0] = pending[0] && !marks[0];
    pending[1] = pending[1] && !marks[1];
    enter_or_leave()
}

inline end_pair() {
    marks[PAIR] = false;
    enter_or_leave()
}

inline fire(cq) {
    events++;
    rescues[cq] = rescues[cq] || word[cq] == SIGNALLED && !WITHOUT_THE_RESCUE &&
                  (!has_token || events > 1 && !WITHOUT_RESCUE_BEHIND_ANOTHER_EVENT);
    valid[self] = word[cq] != SIGNALLED || WITHOUT_SPARING_A_SIGNALLED_CQ_ITS_TOKEN;
    change_word(cq, FIRED)
}

/* Pushes a completion. The write of its token is a step of its own, which comes next. */
#define CAN_NOTIFY (word[CQ_OF(PAIR)] < ARMED || !locked)

inline notify() {
    if
    :: word[CQ_OF(PAIR)] >= ARMED -> fire(CQ_OF(PAIR))
    :: word[CQ_OF(PAIR)] == FIRED && self == PROGRESS -> change_word(CQ_OF(PAIR), UNARMED)
    :: else
    fi
}

#define IS_SERVING (IS_INSIDE && !valid[self])

inline work() {
    if
    :: d_step { valid[self] -> write_token() }
    :: serve()
    fi
}

/* Tokens, with the queue's lock. */

inline lock_and_cancel_writes() {
    locked = true;
    for (count : 0 .. PROGRESS) {
        valid[count] = valid[count] && WITHOUT_CANCELLING_WRITES
    };
    count = 0
}

inline count_all_events() {
    count = events + SIGNALS;
    has_surplus = count > 0
}

inline cover_and_unlock() {
    tokens = tokens + count;
    count = 0;
    locked = false
}

/* The program. */

inline arm(cq) {
    d_step {
        IS_IDLE && !entered[ENGINE_OF(cq)] && word[cq] < ARMED ->
        change_word(cq, ARMED);
        catch_up(ENGINE_OF(cq))
    }
}

inline poll(polled) {
    d_step { IS_IDLE && !entered[polled] && polled < engines -> catch_up(polled) }
}

/* ar_channel_take(), once its read has had a token. That must lead to an event. */
inline take_event() {
    if
    :: d_step {
            has_token && !IS_INSIDE && !locked && !events ->
            assert(SIGNALS);
            engine = ENGINE_OF(word[0] != SIGNALLED)
        };
        d_step { !entered[engine] -> catch_up(engine) }
    :: atomic {
            has_token && !IS_INSIDE && !locked && events ->
            has_token = false;
            events--;
            rescues[0] = rescues[0] && events;
            rescues[1] = rescues[1] && events;
            if
            :: has_surplus && !events && !SIGNALS && !WITHOUT_DRAINING_THE_SURPLUS -> locked = true
            :: else -> goto end_idle
            fi
        };
        d_step { lock_and_cancel_writes() };
        tokens = 0;
        d_step { count_all_events() };
        d_step { cover_and_unlock() }
    fi
}

#define IS_QUIET                                                                               \
    (!peers && !entered[0] && !entered[1] && !summoned[0] && !summoned[1] && !backstop[0] &&   \
     !backstop[1] && !hung_up[0] && !hung_up[1] && !rescues[0] && !rescues[1])

/* Does anything in any order. Whenever all else is quiet, it may sleep or compute for good. */
inline run_program() {
end_idle:
    do
    :: arm(0)
    :: arm(1)
    :: poll(0)
    :: poll(1)
    :: d_step { IS_IDLE && tokens -> tokens--; has_token = true }
    :: take_event()
    :: work()
    :: d_step {
            IS_IDLE && IS_QUIET ->
            assert(tokens >= events);
            assert(!tokens || events || SIGNALS);
            check()
        }
    od
}

/* The progress thread. */

inline answer_summons(asked) {
    d_step {
        IS_IDLE && summoned[asked] && !entered[asked] ->
        summoned[asked] = false;
        catch_up(asked)
    }
}

inline answer_hang_up(dead) {
    d_step {
        IS_IDLE && hung_up[dead] && !entered[ENGINE_OF(dead)] ->
        hung_up[dead] = false;
        engine = ENGINE_OF(dead);
        marks[dead] = !WITHOUT_DRAINING_ON_A_HANG_UP;
        enter_or_leave()
    }
}

inline rescue(cq) {
    d_step {
        IS_IDLE && rescues[cq] && !locked && !entered[ENGINE_OF(cq)] ->
        rescues[cq] = false;
        entered[ENGINE_OF(cq)] = true;
        lock_and_cancel_writes()
    };
    d_step { count_all_events() };
    d_step { cover_and_unlock(); entered[ENGINE_OF(cq)] = false }
}

inline make_progress() {
    if
    :: answer_summons(0)
    :: answer_summons(1)
    :: answer_hang_up(0)
    :: answer_hang_up(1)
    :: rescue(0)
    :: rescue(1)
    :: work()
    fi
}
