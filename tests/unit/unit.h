/* cmocka, and threads for its tests. Only the main thread may assert. */
#pragma once

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#include "base/clock.h"

#include <cmocka.h>

/* The limit is for a test that fails: one that passes never waits it out. */
#define assert_eventually(condition)                                                       \
    for (const uint64_t limit_ns = ar_now_ns() + 20 * AR_SECOND; !(condition); usleep(50)) \
        if (ar_now_ns() > limit_ns)                                                        \
    fail_msg("never became true: %s", #condition)

static inline pthread_t start_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;

    assert_int_equal(pthread_create(&thread, NULL, run, argument), 0);
    return thread;
}

static inline void *join_thread(pthread_t thread)
{
    void *result;

    assert_int_equal(pthread_join(thread, &result), 0);
    return result;
}

/* Time for a thread that should be blocked to show that it is not. */
static inline void let_others_run(void)
{
    usleep(50000);
}
