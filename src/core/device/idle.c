#include "core/device/idle.h"

#include <sched.h>
#include <sys/resource.h>

#include "core/device/polling.h"

enum {
    YIELD_AFTER_ALONE = 512,
    YIELD_AFTER_CROWDED = 8,
    /* A yield that takes less than this has let no other thread run. */
    LONE_YIELD_NS = 1200,
    SLOW_YIELDS_PER_CHECK = 16,
};

#define SLICE_NS (500 * AR_US)
#define YIELD_PERIOD_NS (100 * AR_MS)
#define BEARABLE_LOSS_NS (4 * AR_MS)

AR_THREAD_LOCAL struct ar_idle_state ar_idle_state = {.yield_after = YIELD_AFTER_ALONE};

/* A slow yield suggests a switch. Some machines are just slow, so check with getrusage too. */
static bool let_another_run(struct ar_idle_state *idle, uint64_t now_ns, uint64_t took_ns)
{
    struct rusage usage;

    if (took_ns <= LONE_YIELD_NS)
        return false;
    if (++idle->slow_yields % SLOW_YIELDS_PER_CHECK == 0 && !getrusage(RUSAGE_THREAD, &usage)) {
        /* The progress thread's ticks preempt us too. */
        const int64_t switches = usage.ru_nivcsw - (int64_t)(now_ns / AR_TICK_NS);

        idle->slow_alone =
            took_ns <= SLICE_NS && switches - idle->switches < SLOW_YIELDS_PER_CHECK / 2;
        idle->switches = switches;
    }
    return !idle->slow_alone;
}

/*
 * A thread that never yields keeps the core for its whole time slice, so yielding to one costs us
 * milliseconds each time. We then stop yielding until the next period. All processes share these
 * periods, or pollers that have stopped would keep each other from starting again.
 */
static void account_for_yield(struct ar_idle_state *idle, uint64_t start_ns, uint64_t took_ns)
{
    const bool switched = let_another_run(idle, start_ns, took_ns);

    if (start_ns / YIELD_PERIOD_NS != idle->period) {
        idle->period = start_ns / YIELD_PERIOD_NS;
        idle->lost_ns = 0;
    }
    if (took_ns > SLICE_NS)
        idle->lost_ns += took_ns;
    else
        idle->lost_ns -= ar_min(idle->lost_ns, switched ? SLICE_NS / 4 : 0);

    /* Raise the threshold slowly: the scheduler ignores some yields even on a busy core. */
    if (switched && took_ns <= SLICE_NS)
        idle->yield_after = YIELD_AFTER_CROWDED;
    else if (idle->yield_after < YIELD_AFTER_ALONE)
        idle->yield_after += YIELD_AFTER_CROWDED;
}

/* With more pollers than cores, the peer that we wait for may be waiting for our core. */
bool ar_idle_step(const struct ar_device *device)
{
    struct ar_idle_state *idle = &ar_idle_state;

    if (ar_serve_requested(device) || idle->empty_polls < idle->yield_after)
        return false;
    idle->empty_polls = 0;

    const uint64_t start_ns = ar_now_ns();
    if (idle->lost_ns > BEARABLE_LOSS_NS && start_ns / YIELD_PERIOD_NS == idle->period)
        return false;
    sched_yield();
    account_for_yield(idle, start_ns, ar_now_ns() - start_ns);
    return true;
}
