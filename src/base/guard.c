#include "base/guard.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <string.h>

#include "base/allocate.h"
#include "base/fault.h"
#include "base/maps.h"
#include "base/sys.h"

enum {
    STREAK_FOR_BIAS = 512, /* clearing a bias costs as much as a few hundred locked entries */
    SPINS_BEFORE_SLEEP = 256,
    COURTESY_SLEEPS = 2,
    SLEEP_DOUBLINGS = 6,
    ROUNDS_ASLEEP = 4096, /* about a second */
};

#define DRAIN_NS (100 * AR_US)

static struct ar_guard_thread unregistered;
AR_THREAD_LOCAL struct ar_guard_thread *ar_guard_self = &unregistered;

static struct ar_guard_thread *_Atomic threads;
static pthread_key_t exit_key;
static bool have_membarrier;

void ar_backoff(uint32_t *round)
{
    const uint32_t past = (*round)++;

    /*
     * A yield could hand the core to some other busy thread for a whole time slice. Sleeps grow,
     * since in a virtual machine a short one can be over before the thread has left its core.
     */
    if (past < SPINS_BEFORE_SLEEP)
        ar_cpu_relax();
    else
        ar_sys_sleep(2 * AR_US << ar_min(past - SPINS_BEFORE_SLEEP, SLEEP_DOUBLINGS));
}

void ar_membarrier(int command)
{
    if (ar_likely(syscall(SYS_membarrier, command, 0, 0) == 0))
        return;
    /* A seccomp filter came after we registered. No store stays in a CPU's buffer for this long. */
    ar_full_fence();
    for (const uint64_t start_ns = ar_now_ns(); ar_now_ns() - start_ns < DRAIN_NS;)
        ar_sys_sleep(DRAIN_NS);
}

static void register_membarrier(void)
{
    have_membarrier = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

static void release_record(void *record)
{
    ar_guard_self = &unregistered;
    ar_store_release(&((struct ar_guard_thread *)record)->in_use, false);
}

/* The parent's records are dropped, not reused, so no inherited guard favours a new thread. */
void ar_guards_reset_in_child(void)
{
    if (!threads)
        return;
    threads = NULL;
    ar_guard_self = &unregistered;
    pthread_setspecific(exit_key, NULL);
    register_membarrier();
}

static void initialise(void)
{
    pthread_key_create(&exit_key, release_record);
    register_membarrier();
}

/* A thread's first malloc maps an arena, which may fail, so the first records are static. */
static struct ar_guard_thread *new_record(void)
{
    static struct ar_guard_thread reserve[64];
    static _Atomic size_t taken;
    const size_t index = taken++;

    return index < ar_countof(reserve) ? &reserve[index] : ar_allocate_aligned(sizeof(reserve[0]));
}

static struct ar_guard_thread *claim_record(void)
{
    struct ar_guard_thread *record = NULL;

    /* Entering a guard cannot fail, so without memory this waits for some. */
    for (uint32_t round = 0; !record; ar_backoff(&round)) {
        for (record = threads; record; record = record->next)
            if (!atomic_exchange(&record->in_use, true))
                return record;
        record = new_record();
    }
    memset(record, 0, sizeof(*record));
    record->in_use = true;
    record->next = threads;
    while (!atomic_compare_exchange_weak(&threads, &record->next, record))
        continue;
    return record;
}

static struct ar_guard_thread *own_record(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (ar_unlikely(ar_guard_self == &unregistered)) {
        pthread_once(&once, initialise);
        ar_fault_unblock();
        ar_guard_self = claim_record();
        ar_guard_self->id = gettid();
        pthread_setspecific(exit_key, ar_guard_self);
    }
    return ar_guard_self;
}

void ar_guard_set_policy(struct ar_guard *guard, bool single_threaded)
{
    guard->streak_needed = single_threaded ? 1 : STREAK_FOR_BIAS;
}

static bool try_lock(struct ar_guard *guard)
{
    return !ar_load_relaxed(&guard->locked) && !atomic_exchange(&guard->locked, true);
}

static void take_lock(struct ar_guard *guard)
{
    uint32_t round = 0;

    /* A waiter goes first, or a thread that posts in a loop would starve one that has to sleep. */
    for (const uint32_t turn = ar_load_relaxed(&guard->turns);
         ar_load_relaxed(&guard->waiters) && ar_load_relaxed(&guard->turns) == turn &&
         round < SPINS_BEFORE_SLEEP + COURTESY_SLEEPS;)
        ar_backoff(&round);
    if (!try_lock(guard)) {
        guard->waiters++;
        for (round = 0; !try_lock(guard);)
            ar_backoff(&round);
        guard->waiters--;
        guard->turns++;
    }
}

static void clear_bias(struct ar_guard *guard)
{
    const struct ar_guard_thread *favoured = ar_load_relaxed(&guard->favoured);

    if (!favoured)
        return;
    guard->favoured = NULL;
    ar_membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    for (uint32_t round = 0; ar_load_acquire(&favoured->inside) == guard;)
        ar_backoff(&round);
}

void ar_guard_lock_second(struct ar_guard *guard)
{
    take_lock(guard);
    clear_bias(guard);
}

void ar_guard_unlock_second(struct ar_guard *guard)
{
    ar_store_release(&guard->locked, false);
}

void ar_guard_lock(struct ar_guard *guard)
{
    struct ar_guard_thread *self = own_record();

    ar_add_relaxed(&self->sections, 1);
    /* Whoever is inside may be waiting in ar_guard_synchronize_anywhere(). */
    if (ar_load_relaxed(&guard->waiters) || !try_lock(guard)) {
        self->waiting = true;
        take_lock(guard);
    }
    if (ar_load_relaxed(&guard->favoured)) {
        self->waiting = true;
        clear_bias(guard);
    }
    if (ar_load_relaxed(&self->waiting))
        self->waiting = false;
    guard->streak = guard->last_holder == self ? guard->streak + 1 : 1;
    guard->last_holder = self;
}

void ar_guard_unlock(struct ar_guard *guard)
{
    struct ar_guard_thread *self = ar_guard_self;

    if (guard->streak >= guard->streak_needed && have_membarrier && !self->never_favoured &&
        !ar_load_relaxed(&guard->waiters))
        ar_store_relaxed(&guard->favoured, self);
    ar_guard_unlock_second(guard);
    ar_store_release(&self->sections, ar_load_relaxed(&self->sections) + 1);
}

static bool may_be_inside(const struct ar_guard_thread *thread)
{
    return thread != ar_guard_self && thread->in_use && !thread->parked;
}

static void await_section(const struct ar_guard_thread *thread, bool gives_up)
{
    const uint32_t seen = thread->sections;
    uint32_t asleep = 0;

    for (uint32_t round = 0; (seen & 1) && ar_load_acquire(&thread->sections) == seen &&
                             !(gives_up && thread->waiting) && asleep < ROUNDS_ASLEEP;
         ar_backoff(&round))
        if (gives_up && round > SPINS_BEFORE_SLEEP + SLEEP_DOUBLINGS)
            asleep += (ar_thread_state(getpid(), thread->id) == 'S');
}

static void synchronize(bool gives_up)
{
    bool ordered = false;

    /* The caller's stores come before these loads; a locked entry's exchange is the other half. */
    ar_full_fence();
    for (const struct ar_guard_thread *thread = threads; thread; thread = thread->next) {
        if (!may_be_inside(thread))
            continue;
        if (!ordered && have_membarrier)
            ar_membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
        ordered = true;
        await_section(thread, gives_up);
    }
}

void ar_guard_synchronize(void)
{
    synchronize(false);
}

void ar_guard_synchronize_anywhere(void)
{
    /* Two threads that do this from inside their guards must not wait for each other. */
    const bool inside = ar_guard_self->sections & 1;

    if (inside)
        ar_guard_self->waiting = true;
    synchronize(true);
    if (inside)
        ar_guard_self->waiting = false;
}

void ar_guard_become_helper(void)
{
    own_record()->never_favoured = true;
}

void ar_guard_park(bool parked)
{
    ar_guard_self->parked = parked;
}
