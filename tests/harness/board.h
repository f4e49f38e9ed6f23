/* Memory that the runner shares with the processes of one case. */
#pragma once

#include <sys/types.h>

#include "case.h"

struct seat {
    _Atomic pid_t pid;
    struct last_mark place;
    atomic_bool doomed; /* the case kills this process on purpose */
};

struct board {
    struct seat seats[MAX_PROCESSES];
    atomic_int flags[MAX_PROCESSES];
    char skip_reason[200];
};

extern struct board *board;

/* Makes this process number `number` of `count`, given both ends of every socket. */
void take_side(int number, int count, int sockets[][2]);
/* Waits until every process that is still alive has finished its part. */
void meet_survivors(void);
