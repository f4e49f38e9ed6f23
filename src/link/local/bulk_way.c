#include "link/local/bulk_way.h"

#include "base/clock.h"

enum phase {
    MEASURING,
    SWITCHING, /* requests that took the old way are still completing */
    TRYING,
    RESTING,
    PHASE_COUNT,
};

static const uint64_t phase_ns[PHASE_COUNT] = {
    [MEASURING] = 2 * AR_MS, [SWITCHING] = AR_MS, [TRYING] = AR_MS, [RESTING] = 30 * AR_MS};

bool ar_bulk_prefers_lane(struct ar_bulk_way *way, uint64_t completed_bytes, uint64_t now_ns)
{
    const uint64_t elapsed_ns = now_ns - way->since_ns;

    if (elapsed_ns < phase_ns[way->phase])
        return way->lane;

    const uint64_t rate = (completed_bytes - way->bytes) / (elapsed_ns / AR_US) * (AR_MS / AR_US);
    /* A pause of the program's says nothing about the way. */
    const bool paused = elapsed_ns > 2 * phase_ns[way->phase];

    if (way->phase == MEASURING && !paused) {
        way->rate = rate;
        way->lane = !way->lane;
    } else if (way->phase == TRYING && rate <= way->rate) {
        way->lane = !way->lane;
    }
    if (way->phase != MEASURING || !paused)
        way->phase = (way->phase + 1) % PHASE_COUNT;
    way->since_ns = now_ns;
    way->bytes = completed_bytes;
    return way->lane;
}
