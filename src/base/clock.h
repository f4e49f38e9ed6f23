/* Time, in nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define AR_US UINT64_C(1000)
#define AR_MS UINT64_C(1000000)
#define AR_SECOND UINT64_C(1000000000)
#define AR_NEVER UINT64_MAX

static inline uint64_t ar_clock_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * AR_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t ar_now_ns(void)
{
    return ar_clock_ns(CLOCK_MONOTONIC);
}

static inline struct timespec ar_to_timespec(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / AR_SECOND), .tv_nsec = (long)(ns % AR_SECOND)};
}

/* A negative time-out has no end. */
static inline uint64_t ar_deadline_ns(int timeout_ms)
{
    return timeout_ms < 0 ? AR_NEVER : ar_now_ns() + (uint64_t)timeout_ms * AR_MS;
}

/* The time left, rounded up, as poll takes it. */
static inline int ar_remaining_ms(uint64_t deadline_ns)
{
    if (deadline_ns == AR_NEVER)
        return -1;

    const uint64_t now = ar_now_ns();

    return now >= deadline_ns ? 0 : (int)((deadline_ns - now + AR_MS - 1) / AR_MS);
}
