/* How a test program checks, and reports a failure. It needs neither the runner nor a device. */
#pragma once

#include <errno.h>
#include <stdint.h>

#include "base/compiler.h"

/* Records the line that is running, for the report of a failure or a time-out. */
void mark(const char *file, int line);
#define AT(call) (mark(__FILE__, __LINE__), call)

/* Adds what the line number cannot say, such as a loop's size, to the report of a failure. */
void note(const char *format, ...) AR_PRINTF(1, 2);
_Noreturn void fail(const char *format, ...) AR_PRINTF(1, 2);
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

/* A line of a test, in a form that another process can read after a crash or a hang. */
struct last_mark {
    _Atomic(const char *) file;
    atomic_int line;
};

/* For the runner: failures name this process by its number, and mark() also writes to `place`. */
void report_as_process(int number, struct last_mark *place);
/* For log.c: a failure first prints what `release` returns. */
void hold_output(const char *(*release)(void));
