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

AR_THREAD_LOCAL struct ar_idleness ar_idleness = {.yield_after = YIELD_AFTER_ALONE};

/* On some machines every system call is slow, so now and then the kernel's count has the say. */
static bool let_another_run(struct ar_idleness *idleness, uint64_t now_ns, uint64_t took_ns)
{
    struct rusage usage;

    if (took_ns <= LONE_YIELD_NS)
        return false;
    if (++idleness->slow_yields % SLOW_YIELDS_PER_CHECK == 0 && !getrusage(RUSAGE_THREAD, &usage)) {
        /* The progress thread's ticks preempt us too. */
        const int64_t switches = usage.ru_nivcsw - (int64_t)(now_ns / AR_TICK_NS);

        idleness->slow_alone =
            took_ns <= SLICE_NS && switches - idleness->switches < SLOW_YIELDS_PER_CHECK / 2;
        idleness->switches = switches;
    }
    return !idleness->slow_alone;
}

/*
 * A thread that never yields keeps the core for its whole time slice, so yielding to one costs us
 * milliseconds each time. We then stop yielding until the next period. All processes share these
 * periods, or pollers that have stopped would keep each other from starting again.
 */
static void account_for_yield(struct ar_idleness *idleness, uint64_t start_ns, uint64_t took_ns)
{
    const bool switched = let_another_run(idleness, start_ns, took_ns);

    if (start_ns / YIELD_PERIOD_NS != idleness->period) {
        idleness->period = start_ns / YIELD_PERIOD_NS;
        idleness->lost_ns = 0;
    }
    if (took_ns > SLICE_NS)
        idleness->lost_ns += took_ns;
    else
        idleness->lost_ns -= ar_min(idleness->lost_ns, switched ? SLICE_NS / 4 : 0);

    /* Trust in being alone grows slowly, since the scheduler ignores some yields. */
    if (switched && took_ns <= SLICE_NS)
        idleness->yield_after = YIELD_AFTER_CROWDED;
    else if (idleness->yield_after < YIELD_AFTER_ALONE)
        idleness->yield_after += YIELD_AFTER_CROWDED;
}

/* With more pollers than cores, the peer that we wait for may be waiting for our core. */
bool ar_idle_step(const struct ar_device *device)
{
    struct ar_idleness *idleness = &ar_idleness;

    if (ar_serve_summoned(device) || idleness->empty_polls < idleness->yield_after)
        return false;
    idleness->empty_polls = 0;

    const uint64_t start_ns = ar_now_ns();
    if (idleness->lost_ns > BEARABLE_LOSS_NS && start_ns / YIELD_PERIOD_NS == idleness->period)
        return false;
    sched_yield();
    account_for_yield(idleness, start_ns, ar_now_ns() - start_ns);
    return true;
}
