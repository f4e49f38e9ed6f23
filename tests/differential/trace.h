/*
 * A trace is a line for each step: the call, and then what it led to, in fields that tabs divide.
 * Nothing in it may depend on the device's own numbers or on time.
 */
#pragma once

#include <netinet/in.h>

#include "base/compiler.h"
#include "harness/check.h"
#include "harness/qp.h"

enum field {
    CALL,
    RESULT,
    COMPLETIONS,
    EVENTS,
    STATES,
    MEMORY,
    FIELDS,
};

/* The address that both devices are tested on. It is a GID of theirs. */
extern struct in_addr own_address;

uint32_t below(uint32_t bound);

static inline bool one_in(uint32_t count)
{
    return below(count) == 0;
}

#define PICK(...) \
    ((const uint32_t[]){__VA_ARGS__})[below(ar_countof(((const uint32_t[]){__VA_ARGS__})))]

/* Appends a word to a field of the current step. */
AR_PRINTF(2, 3) void say(enum field field, const char *format, ...);
/* Of an errno value, or 0. Returns whether it is 0. */
bool say_result(int error);
void end_step(void);

/* Each starts from nothing, and destroys what it has made. */
void run_verbs_episode(void);
void run_cm_episode(uint32_t seed);
