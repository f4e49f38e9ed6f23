/*
 * The ring of src/link/local/ring.h: the consumer finds only records that were committed, and no
 * line is used by both sides at once. Payload always holds the most misleading word.
 */
#define WITHOUT_RELEASE_OF_THE_STAMP (mutant == 1)
#define WITHOUT_ACQUIRE_OF_THE_STAMP (mutant == 2)
#define WITHOUT_RELEASE_OF_THE_HEAD (mutant == 3)
#define WITHOUT_ACQUIRE_OF_THE_HEAD (mutant == 4)
#define WITHOUT_WIPING_OLD_PAYLOAD (mutant == 5)
#define WITHOUT_NOTING_AN_ABANDONED_RECORD (mutant == 6)

#define LINES 4
#define LAST_POSITION 6
#define LINE(position) ((position) % LINES)

/* A line is its first word and the rest. Records have one or two, so the margin has one. */
#define WORD(line) (line)
#define REST(line) (LINES + 1 + line)
#define HEAD (2 * LINES + 2)
#define CELLS (HEAD + 1)
#define THREADS 2
#define HISTORY 8
#include "memory.pml"

byte lines_at[LAST_POSITION + 1]; /* 0 unless a record was committed there */

inline commit() {
    if
    :: lines > 1 -> dirty_until = tail + lines + LINES
    :: else
    fi;
    if
    :: tail + lines < dirty_until && !WITHOUT_WIPING_OLD_PAYLOAD ->
        load(WORD(LINE(tail + lines)), word, RELAXED);
        if
        :: word == tail + lines + 1 -> store(WORD(LINE(tail + lines)), tail + lines, RELAXED)
        :: else
        fi
    :: else
    fi;
    atomic {
        lines_at[tail] = lines;
        store(WORD(LINE(tail)), tail + 1, !WITHOUT_RELEASE_OF_THE_STAMP);
        tail = tail + lines;
        word = 0
    }
}

proctype producer(byte self) {
    byte tail, head, dirty_until, lines, word;
    bool has_abandoned;

    do
    :: tail <= LAST_POSITION ->
        if
        :: lines = 1
        :: lines = 2
        fi;
        do
        :: tail - head + lines >= LINES -> load(HEAD, head, !WITHOUT_ACQUIRE_OF_THE_HEAD)
        :: else -> break
        od;
        skip;
        use(REST(LINE(tail)));
        if
        :: lines == 1 -> commit()
        :: lines == 2 ->
            use(REST(LINE(tail) + 1));
            store(WORD(LINE(tail) + 1), tail + 2 + LINES, RELAXED);
            commit()
        :: lines == 2 && tail < 2 && !has_abandoned ->
            use(REST(LINE(tail) + 1));
            store(WORD(LINE(tail) + 1), tail + 2, RELAXED);
            dirty_until = (WITHOUT_NOTING_AN_ABANDONED_RECORD -> dirty_until : tail + LINES);
            has_abandoned = true
        fi
    :: else -> break
    od
}

proctype consumer(byte self) {
    byte head, stamp;

    do
    :: head <= LAST_POSITION ->
        load(WORD(LINE(head)), stamp, !WITHOUT_ACQUIRE_OF_THE_STAMP);
        if
        :: stamp == head + 1 ->
            assert(lines_at[head]);
            use(REST(LINE(head)));
            if
            :: lines_at[head] == 2 -> use(REST(LINE(head) + 1))
            :: else
            fi;
            head = head + lines_at[head];
            store(HEAD, head, !WITHOUT_RELEASE_OF_THE_HEAD)
        :: else
        fi;
        stamp = 0
    :: else -> break
    od
}

init {
    atomic { choose_mutant(); run producer(0); run consumer(1) }
}
