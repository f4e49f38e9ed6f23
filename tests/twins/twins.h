/* A program with one bug, which `mended` takes out. It has a client and a server process. */
#pragma once

#include <stdbool.h>

#include "harness/check.h"

enum {
    ROUNDS = 100,
    FEW_ROUNDS = 8, /* where the bug needs no coincidence */
};

struct program {
    const char *name;
    void (*client)(bool mended);
    void (*server)(bool mended);
};

/* Each list ends with an empty entry. */
extern const struct program address_programs[], buffer_programs[], completion_programs[],
    connection_programs[], event_programs[], field_programs[], grace_programs[], limit_programs[],
    ordering_programs[], region_programs[];

#define EXPECT(condition, ...) ((condition) ? (void)0 : FAIL(__VA_ARGS__))
#define UNUSED __attribute__((unused))
