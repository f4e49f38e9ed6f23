#include "core/polling.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

#include "base/clock.h"

enum {
    POLLS_BEFORE_TRUST = 8,
    /* With a CQ armed, the program is likely to go to sleep where we cannot see it. */
    POLLS_BEFORE_TRUST_ARMED = 10000,
    YIELD_AFTER_ALONE = 512,
    YIELD_AFTER_CROWDED = 8,
    /* A yield that takes less than this has let no other thread run. */
    LONE_YIELD_NS = 1200,
    SLOW_YIELDS_PER_CHECK = 16,
};

#define TICK_NS AR_MS
#define SLICE_NS (500 * AR_US)
#define YIELD_PERIOD_NS (100 * AR_MS)
#define BEARABLE_LOSS_NS (4 * AR_MS)

AR_THREAD_LOCAL struct ar_idleness ar_idleness = {.yield_after = YIELD_AFTER_ALONE};

static pthread_mutex_t census_lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t polled_engines;

void ar_polling_forget(void)
{
    pthread_mutex_init(&census_lock, NULL);
    polled_engines = 0;
}

static void set_polling(struct ar_engine *engine, bool polling)
{
    const struct ar_link *network = ar_links[AR_LINK_ROCE];

    engine->polling = polling;
    engine->bell->polling = polling;
    if (!network || !network->set_polling)
        return;
    pthread_mutex_lock(&census_lock);
    if (polling ? polled_engines++ == 0 : --polled_engines == 0)
        network->set_polling(polling);
    pthread_mutex_unlock(&census_lock);
}

/* On a common grid, so that one wake-up ticks every engine. */
static void schedule_tick(struct ar_engine *engine)
{
    ar_task_schedule(&engine->tick_task, (ar_now_ns() / TICK_NS + 1) * TICK_NS);
}

void ar_polling_start(struct ar_engine *engine)
{
    if (engine->polling)
        return;
    set_polling(engine, true);
    schedule_tick(engine);
}

void ar_polling_check_timers(struct ar_engine *engine)
{
    if (ar_now_ns() >= ar_load_relaxed(&engine->wake_ns))
        ar_engine_fire_timers(engine);
}

void ar_polling_consider(struct ar_engine *engine)
{
    const bool may_sleep_unseen = engine->armed_cqs && !engine->waits_in_get_event;

    if (ar_load_relaxed(&engine->polls) - engine->polls_at_arm >=
        (may_sleep_unseen ? POLLS_BEFORE_TRUST_ARMED : POLLS_BEFORE_TRUST))
        ar_polling_start(engine);
}

void ar_polling_stop(struct ar_engine *engine)
{
    engine->polls_at_arm = ar_load_relaxed(&engine->polls);
    if (!engine->polling)
        return;
    set_polling(engine, false);
    if (ar_load_relaxed(&engine->wake_ns) != AR_NEVER)
        ar_task_schedule(&engine->timer_task, ar_load_relaxed(&engine->wake_ns));
    for (enum ar_link_id link = 0; link < AR_LINK_COUNT; link++)
        if (engine->link_state[link] && ar_links[link]->unwatch)
            ar_links[link]->unwatch(engine);
    /* Pairs with ar_doorbell_ring(): a peer saw the flag drop, or we see its bit. */
    if (engine->bell->pending && ar_doorbell_summon(ar_published.doorbell, engine->slot) & 1)
        ar_progress_wake();
}

void ar_engine_ring(const struct ar_engine *engine, uint32_t bit)
{
    if (ar_doorbell_ring(ar_published.doorbell, engine->slot, bit) & 1)
        ar_progress_wake();
}

void ar_polling_tick(struct ar_task *task)
{
    struct ar_engine *engine = ar_container_of(task, struct ar_engine, tick_task);
    const uint32_t polls = ar_load_relaxed(&engine->polls);

    if (polls != engine->polls_at_tick && ar_load_relaxed(&engine->bell->polling)) {
        engine->polls_at_tick = polls;
        /* The polls are too far apart to keep time by. */
        if (ar_load_relaxed(&engine->wake_ns) < ar_now_ns() - TICK_NS / 2)
            ar_task_schedule(&engine->timer_task, 0);
        schedule_tick(engine);
        return;
    }
    ar_engine_enter_any(engine);
    if (engine->polling)
        engine->waits_in_get_event = false;
    ar_polling_stop(engine);
    ar_engine_leave(engine);
}

static void serve_word(uint32_t word)
{
    _Atomic uint64_t *waiting = &ar_published.doorbell->waiting_engines[word];

    for (uint64_t bits = *waiting ? atomic_exchange(waiting, 0) : 0; bits; bits &= bits - 1) {
        struct ar_engine *engine = ar_engine_at(word * 64 + (uint32_t)__builtin_ctzll(bits));

        if (engine) {
            ar_engine_enter_any(engine);
            ar_engine_catch_up(engine);
            ar_engine_leave(engine);
        }
    }
}

bool ar_serve_summoned(void)
{
    _Atomic uint64_t *summary = &ar_published.doorbell->summary;

    if (!ar_load_relaxed(summary))
        return false;
    for (uint64_t bits = atomic_exchange(summary, 0); bits; bits &= bits - 1) {
        const uint32_t first = (uint32_t)__builtin_ctzll(bits) * AR_WORDS_PER_SUMMARY_BIT;

        for (uint32_t word = first; word < first + AR_WORDS_PER_SUMMARY_BIT; word++)
            serve_word(word);
    }
    return true;
}

/* On some machines every system call is slow, so now and then the kernel's count has the say. */
static bool let_another_run(struct ar_idleness *idleness, uint64_t now_ns, uint64_t took_ns)
{
    struct rusage usage;

    if (took_ns <= LONE_YIELD_NS)
        return false;
    if (++idleness->slow_yields % SLOW_YIELDS_PER_CHECK == 0 && !getrusage(RUSAGE_THREAD, &usage)) {
        /* The progress thread's ticks preempt us too. */
        const int64_t switches = usage.ru_nivcsw - (int64_t)(now_ns / TICK_NS);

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
bool ar_idle_step(void)
{
    struct ar_idleness *idleness = &ar_idleness;

    if (ar_serve_summoned() || idleness->empty_polls < idleness->yield_after)
        return false;
    idleness->empty_polls = 0;

    const uint64_t start_ns = ar_now_ns();
    if (idleness->lost_ns > BEARABLE_LOSS_NS && start_ns / YIELD_PERIOD_NS == idleness->period)
        return false;
    sched_yield();
    account_for_yield(idleness, start_ns, ar_now_ns() - start_ns);
    return true;
}
