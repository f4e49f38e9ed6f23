/* Declaring test cases, and checking, failing and skipping inside them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/clock.h"
#include "base/compiler.h"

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

/* Records the line that is running, for the report of a failure or a time-out. */
void mark(const char *file, int line);
#define AT(call) (mark(__FILE__, __LINE__), call)

/* Adds what the line number cannot say, such as a loop's size, to the report of a failure. */
void note(const char *format, ...) AR_PRINTF(1, 2);
_Noreturn void fail(const char *format, ...) AR_PRINTF(1, 2);
_Noreturn void skip(const char *reason);
void check_equal(uint64_t actual, uint64_t expected, const char *text);

#define FAIL(...) AT(fail(__VA_ARGS__))
#define CHECK(condition) AT((condition) ? (void)0 : FAIL("not true: %s", #condition))
#define CHECK_EQ(actual, expected) \
    AT(check_equal((uint64_t)(actual), (uint64_t)(expected), #actual))
#define CHECK_OK(call) CHECK_EQ(call, 0)
/* For calls that return NULL and set errno. */
#define CHECK_REFUSED(call, error) (errno = 0, CHECK(!(call)), CHECK_EQ(errno, error))
/* For calls that return -1 and set errno. */
#define CHECK_FAILS(call, error) (errno = 0, CHECK_EQ(call, -1), CHECK_EQ(errno, error))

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

/* Seeded numbers. Processes that start from the same state draw the same ones. */
uint64_t test_seed(void);
uint64_t draw(uint64_t *state);
uint64_t draw_below(uint64_t *state, uint64_t bound);
