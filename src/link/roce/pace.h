/*
 * How fast a responder sends read responses. Nothing acknowledges them, so a window cannot hold
 * them back. As in DCQCN, a rate does: CNPs cut it, and it grows back while none comes.
 */
#pragma once

#include "base/compiler.h"
#include "base/tuning.h"

enum {
    AR_PACE_FULL_PACKETS = 256,
    AR_PACE_MIN_PACKETS = 4,
    AR_PACE_STEP_PACKETS = 2, /* regained in each period */
};

struct ar_pace {
    uint32_t packets;   /* in each AR_RESPONSE_PERIOD_NS; 0 for no limit */
    uint32_t left;      /* in this one */
    uint64_t period_ns; /* its start */
    bool was_cut;       /* in this one */
};

static inline void ar_pace_renew(struct ar_pace *pace, uint64_t now_ns)
{
    if (!pace->packets || now_ns < pace->period_ns + AR_RESPONSE_PERIOD_NS)
        return;

    const uint64_t calm_periods =
        (now_ns - pace->period_ns) / AR_RESPONSE_PERIOD_NS - pace->was_cut;
    const uint64_t grown = pace->packets + calm_periods * AR_PACE_STEP_PACKETS;
    const uint32_t packets = grown < AR_PACE_FULL_PACKETS ? (uint32_t)grown : 0;
    *pace = (struct ar_pace){packets, packets, now_ns, false};
}

static inline void ar_pace_slow_down(struct ar_pace *pace, uint64_t now_ns)
{
    ar_pace_renew(pace, now_ns);
    if (!pace->packets)
        *pace = (struct ar_pace){AR_PACE_FULL_PACKETS, AR_PACE_FULL_PACKETS, now_ns, false};
    if (!pace->was_cut)
        pace->packets = ar_max(pace->packets * 3 / 4, AR_PACE_MIN_PACKETS);
    pace->left = ar_min(pace->left, pace->packets);
    pace->was_cut = true;
}

/* How many packets may go out in one burst now. */
static inline uint32_t ar_pace_allowance(const struct ar_pace *pace)
{
    return pace->packets ? pace->left : AR_PACE_FULL_PACKETS;
}

static inline void ar_pace_spend(struct ar_pace *pace, uint32_t packets)
{
    pace->left -= ar_min(pace->left, packets);
}
