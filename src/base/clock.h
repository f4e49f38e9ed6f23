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
