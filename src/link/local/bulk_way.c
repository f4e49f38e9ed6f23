#include "link/local/bulk_way.h"

#include "base/compiler.h"
#include "base/tuning.h"

enum phase {
    STEADY,
    SWITCHING, /* requests that took the old way are still completing */
    TRYING,
    RETURNING,
};

static void end_steady_window(struct ar_bulk_way *way, uint32_t rate, uint64_t now_ns)
{
    way->rate = (uint32_t)ar_max(rate, way->last_rate);
    way->last_rate = rate;
    if (now_ns - way->trial_ns >
        (way->rate < way->other_rate ? AR_BULK_SHORT_REST_NS : AR_BULK_LONG_REST_NS)) {
        way->ring = !way->ring;
        way->phase = SWITCHING;
    }
}

static void end_trial(struct ar_bulk_way *way, uint32_t rate, uint64_t now_ns)
{
    const bool won = rate > way->rate;

    way->other_rate = won ? way->rate : rate;
    way->last_rate = won ? rate : way->rate;
    way->ring = won ? way->ring : !way->ring;
    way->phase = won ? STEADY : RETURNING;
    way->trial_ns = now_ns;
}

bool ar_bulk_prefers_ring(struct ar_bulk_way *way, uint64_t completed_bytes, uint64_t now_ns)
{
    const uint64_t elapsed_ns = now_ns - way->since_ns;

    if (elapsed_ns < AR_BULK_WINDOW_NS)
        return way->ring;

    const uint32_t rate = (uint32_t)((completed_bytes - way->bytes) / (elapsed_ns / AR_US));
    if (way->phase == TRYING)
        end_trial(way, rate, now_ns);
    else if (way->phase != STEADY)
        way->phase = way->phase == SWITCHING ? TRYING : STEADY;
    else if (elapsed_ns < 2 * AR_BULK_WINDOW_NS) /* a longer window includes idle time */
        end_steady_window(way, rate, now_ns);
    way->since_ns = now_ns;
    way->bytes = completed_bytes;
    return way->ring;
}
