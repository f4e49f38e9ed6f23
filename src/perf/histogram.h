/* Latencies in ticks of the CPU's counter, in buckets whose width is under 1% of their value. */
#pragma once

#include <jansson.h>

#include "base/clock.h"
#include "base/compiler.h"

#define AR_HISTOGRAM_BITS 7 /* of a value that are kept, after its highest */
#define AR_HISTOGRAM_BUCKETS ((65 - AR_HISTOGRAM_BITS) << AR_HISTOGRAM_BITS)

struct ar_histogram {
    uint64_t sum;
    uint64_t counts[AR_HISTOGRAM_BUCKETS];
};

/* Several times cheaper than the clock, which would show in a latency of 100 ns. */
AR_INLINE uint64_t ar_ticks(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;

    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return ar_now_ns();
#endif
}

AR_INLINE void ar_histogram_add(struct ar_histogram *histogram, uint64_t ticks)
{
    /* Counters of two CPUs may differ a little, and a thread may move between them. */
    if ((int64_t)ticks < 0)
        ticks = 0;

    const int shift = 63 - AR_HISTOGRAM_BITS - __builtin_clzll(ticks | 1 << AR_HISTOGRAM_BITS);

    histogram->counts[((uint64_t)shift << AR_HISTOGRAM_BITS) + (ticks >> shift)]++;
    histogram->sum += ticks;
}

void ar_histogram_merge(struct ar_histogram *total, const struct ar_histogram *part);

/* Adds "latency_ns" and "histogram" to a result. There must be at least one sample. */
void ar_histogram_describe(const struct ar_histogram *histogram, double ns_per_tick,
                           json_t *result);
