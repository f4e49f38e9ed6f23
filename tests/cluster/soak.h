/*
 * The soak: a director on node1 breaks and mends the cluster at random, while a member on each
 * other host exchanges checked data with all the rest. They share this board, in a file.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/clock.h"
#include "harness/check.h"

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

static inline uint64_t draw(uint64_t *state)
{
    uint64_t value = *state += 0x9e3779b97f4a7c15;

    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

_Noreturn void be_member(struct board *board, int self);
