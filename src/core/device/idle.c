#include "core/device/idle.h"

#include <sched.h>
#include <sys/resource.h>

#include "core/process/progress.h"

enum {
    SLOW_YIELDS_PER_CHECK = 16,
};

AR_THREAD_LOCAL struct ar_idle_state ar_idle_state = {.yield_after_ns = AR_YIELD_AFTER_NS};

/* A slow yield suggests a switch. Some machines are just slow, so check with getrusage too. */
static bool let_another_run(struct ar_idle_state *idle, uint64_t now_ns, uint64_t took_ns)
{
    struct rusage usage;

    if (took_ns <= AR_LONE_YIELD_NS)
        return false;
    if (++idle->slow_yields % SLOW_YIELDS_PER_CHECK == 0 && !getrusage(RUSAGE_THREAD, &usage)) {
        /* The progress thread's ticks preempt us too. */
        const int64_t switches = usage.ru_nivcsw - (int64_t)(now_ns / AR_TICK_NS);

        idle->slow_alone =
            took_ns <= AR_SLICE_NS && switches - idle->switches < SLOW_YIELDS_PER_CHECK / 2;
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

    if (start_ns / AR_YIELD_PERIOD_NS != idle->period) {
        idle->period = start_ns / AR_YIELD_PERIOD_NS;
        idle->lost_ns = 0;
    }
    if (took_ns > AR_SLICE_NS)
        idle->lost_ns += took_ns;
    else
        idle->lost_ns -= ar_min(idle->lost_ns, switched ? AR_SLICE_NS / 4 : 0);

    if (switched && took_ns <= AR_SLICE_NS)
        idle->yield_after_ns = 0;
    else if (idle->yield_after_ns < AR_YIELD_AFTER_NS)
        idle->yield_after_ns += AR_YIELD_STEP_NS;
}

/*
 * A yield does not help the progress thread against a real-time poller, or against a crowd of
 * ordinary ones. So a poller that sees it starve leaves the run queue until it has had its turn.
 */
static bool make_way(struct ar_idle_state *idle, uint64_t now_ns)
{
    const uint32_t rounds = ar_progress_rounds();

    if (now_ns < idle->check_ns)
        return false;

    const bool starves = rounds == idle->rounds && ar_progress_has_work();
    if (starves)
        ar_progress_await_round(rounds, AR_MAKE_WAY_NS);
    idle->rounds = ar_progress_rounds();
    idle->made_way |= starves;
    idle->check_ns = ar_now_ns() + (idle->made_way ? AR_STARVED_AGAIN_NS : AR_STARVED_NS);
    return starves;
}

/*
 * Beside threads that keep the core, a yield gives away our share of it, and a sleep does not. Two
 * pollers on such a core would otherwise exchange one message in each time slice.
 */
static bool nap(struct ar_idle_state *idle, uint64_t now_ns)
{
    if (now_ns - idle->since_ns < AR_NAP_AFTER_NS)
        return false;
    ar_progress_await_round(ar_progress_rounds(), AR_NAP_NS);
    idle->since_ns = ar_now_ns();
    return true;
}

/* With more pollers than cores, the peer that we wait for may be waiting for our core. */
bool ar_idle_step(void)
{
    struct ar_idle_state *idle = &ar_idle_state;
    const uint64_t now_ns = ar_now_ns();
    /* A thread that works between its polls has a use for the core. */
    const bool spins = now_ns - idle->step_ns < AR_SPINNING_NS;

    idle->step_ns = now_ns;
    if (idle->empty_polls == AR_POLLS_PER_CLOCK) {
        idle->since_ns = now_ns;
        idle->check_ns = now_ns + AR_STARVED_NS;
        idle->made_way = false;
        idle->rounds = ar_progress_rounds();
    }
    if (now_ns - idle->since_ns < idle->yield_after_ns)
        return false;
    if (make_way(idle, now_ns))
        return true;
    if (idle->lost_ns > AR_BEARABLE_LOSS_NS && now_ns / AR_YIELD_PERIOD_NS == idle->period)
        return spins && nap(idle, now_ns);
    sched_yield();
    idle->since_ns = ar_now_ns();
    account_for_yield(idle, now_ns, idle->since_ns - now_ns);
    return true;
}
