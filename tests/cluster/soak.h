/*
 * The soak: a director on node1 breaks and mends the cluster at random, while a member on each
 * other host exchanges checked data with all the rest. They share this board, in a file.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/clock.h"
#include "harness/check.h"
#include "harness/draw.h"

enum {
    MEMBERS = 4, /* on node2 and after */
};

struct link {
    /* Odd from before the director harms it until after that is mended. */
    _Atomic uint64_t disturbances;
    _Atomic uint64_t rounds;
    _Atomic uint64_t failures;
};

struct board {
    uint64_t seed;
    uint8_t timeout; /* of the QPs */
    _Atomic pid_t listening[MEMBERS];
    _Atomic uint64_t bytes;
    struct link links[MEMBERS][MEMBERS]; /* by initiator and target */
};

_Noreturn void be_member(struct board *board, int self);
