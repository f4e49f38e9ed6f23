/* Declaring test cases, and waiting, skipping and drawing numbers inside them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "check.h"
#include "draw.h"

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define MAX_PROCESSES 8
#define PATIENCE_NS (setting("PATIENCE", 30) * AR_SECOND) /* for anything that must happen */
#define QUIET_MS 10                                       /* for anything that must not */

/* A sanitizer's own memory and threads hide those of the device. */
#define SANITIZED (VERBS_TEST_SANITIZED != 0)

enum {
    EXIT_SKIPPED = 77,
    EXIT_ABANDONED = 78, /* another process of the case ended first */
};

struct test_case {
    const char *file;
    const char *name;
    void (*prepare)(void); /* if set, runs before the process first opens the device */
    void (*body)(void);
    int processes;
    unsigned patiences; /* the time limit, in units of PATIENCE_NS */
    struct test_case *next;
};

void add_case(struct test_case *test);

/* The body that follows runs in `count` fresh processes at once, each with the device open. */
#define PREPARED_CASE(title, count, limit, before)                       \
    static void case_##title(void);                                      \
    __attribute__((constructor)) static void add_##title(void)           \
    {                                                                    \
        static struct test_case test = {                                 \
            __FILE__, #title, before, case_##title, count, limit, NULL}; \
        add_case(&test);                                                 \
    }                                                                    \
    static void case_##title(void)
#define CASE(title, count, limit) PREPARED_CASE(title, count, limit, NULL)
#define GROUP(title, count) CASE(title, count, 3)
#define SOLO(title) GROUP(title, 1)
#define PAIR(title) GROUP(title, 2)
#define SOLO_AFTER(before, title) PREPARED_CASE(title, 1, 3, before)
#define PAIR_AFTER(before, title) PREPARED_CASE(title, 2, 3, before)

_Noreturn void skip(const char *reason);

/* Runs the statement that follows until `condition` holds, and fails if it never does. */
#define UNTIL(condition)                                             \
    for (const uint64_t until_start = AT(ar_now_ns()); !(condition); \
         be_patient(until_start, #condition))
#define AWAIT(condition) \
    UNTIL(condition)     \
    continue
void be_patient(uint64_t start_ns, const char *goal);

void sleep_us(uint64_t microseconds);
/* A number from VERBS_TEST_name. */
uint64_t setting(const char *name, uint64_t otherwise);
/* Whether VERBS_TEST_name has this value. */
bool setting_is(const char *name, const char *value);

/* For draw(). */
uint64_t test_seed(void);
uint64_t draw_below(uint64_t *state, uint64_t bound);
