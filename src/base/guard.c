#include "base/guard.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <string.h>

#include "base/allocate.h"
#include "base/fault.h"
#include "base/maps.h"
#include "base/sys.h"
#include "base/tuning.h"

enum {
    ENTRIES_PER_CLOCK = 256,
    SPINS_BEFORE_SLEEP = 256,
    MOST_PAUSES = 16, /* between two looks at the lock, each of which slows its holder */
    SLEEP_DOUBLINGS = 6,
    ROUNDS_ASLEEP = 4096, /* about a second */
};

/* Bits of `inside` that ar_guard_synchronize() sets, to see when the thread stores to it again. */
#define MARKS ((uintptr_t)7)

enum lock_state {
    FREE,
    TAKEN,
    TAKEN_WITH_SLEEPERS,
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

static void release_record(void *own)
{
    struct ar_guard_thread *record = own;

    ar_guard_self = &unregistered;
    record->never_favoured = false;
    record->parked = false;
    ar_store_release(&record->in_use, false);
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

static bool take(struct ar_guard *guard, enum lock_state state)
{
    uint32_t expected = FREE;

    return ar_load_relaxed(&guard->lock) == FREE &&
           atomic_compare_exchange_strong(&guard->lock, &expected, state);
}

/* A promise to a thread that has since lost its CPU delays the next one by a turn, and so ends. */
static bool spin_for_lock(struct ar_guard *guard, enum lock_state state)
{
    const uint64_t start_ns = ar_now_ns();
    bool has_promise = false;
    bool taken = false;

    for (uint64_t pauses = 1, waited_ns = 0; !taken && waited_ns < AR_GUARD_SPIN_NS;
         waited_ns = ar_now_ns() - start_ns) {
        has_promise = waited_ns >= AR_GUARD_TURN_NS;
        if (has_promise && !ar_load_relaxed(&guard->is_promised))
            ar_store_relaxed(&guard->is_promised, true);
        for (uint64_t i = 0; i < pauses; i++)
            ar_cpu_relax();
        pauses = has_promise ? 1 : ar_min(2 * pauses, MOST_PAUSES);
        taken = (has_promise || !ar_load_relaxed(&guard->is_promised)) && take(guard, state);
    }
    if (has_promise)
        ar_store_relaxed(&guard->is_promised, false);
    return taken;
}

static bool take_at_once(struct ar_guard *guard)
{
    return !ar_load_relaxed(&guard->is_promised) && take(guard, TAKEN);
}

static bool await_lock(struct ar_guard *guard, uint64_t patience_ns)
{
    const struct timespec timeout = ar_to_timespec(patience_ns);

    guard->waiters++;
    bool taken = spin_for_lock(guard, TAKEN);
    for (bool sleeps = patience_ns; !taken && sleeps; sleeps = patience_ns == AR_NEVER) {
        if ((taken = !atomic_exchange(&guard->lock, TAKEN_WITH_SLEEPERS)))
            break;
        ar_sys_futex_wait(&guard->lock, TAKEN_WITH_SLEEPERS,
                          patience_ns == AR_NEVER ? NULL : &timeout);
        taken = spin_for_lock(guard, TAKEN_WITH_SLEEPERS);
        /* The wake-up that we may have used was the other sleepers' too. */
        if (!taken && patience_ns != AR_NEVER)
            ar_sys_futex_wake(&guard->lock, 1);
    }
    guard->waiters--;
    return taken;
}

/* With the lock. The favoured thread leaves with a plain store, so it cannot wake a sleeper. */
static bool evict(struct ar_guard *guard, uint64_t patience_ns)
{
    const struct ar_guard_thread *favoured = ar_load_relaxed(&guard->favoured);
    uint64_t start_ns = 0;

    if (favoured) {
        const bool is_owed =
            ar_guard_is_helper() && ar_now_ns() - guard->streak_ns >= AR_BIAS_PAYS_NS;

        guard->favoured = NULL;
        guard->owed_to = is_owed ? favoured : NULL;
        guard->streak_ns = 0;
        if (favoured == ar_guard_self)
            return true;
        guard->evicted = favoured;
        ar_membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    }
    for (uint32_t round = 0;
         guard->evicted && (ar_load_acquire(&guard->evicted->inside) & ~MARKS) == (uintptr_t)guard;
         ar_backoff(&round)) {
        if (round == SPINS_BEFORE_SLEEP)
            start_ns = ar_now_ns();
        if (round >= SPINS_BEFORE_SLEEP && ar_now_ns() - start_ns >= patience_ns)
            return false;
    }
    guard->evicted = NULL;
    return true;
}

void ar_guard_lock_second(struct ar_guard *guard)
{
    if (!take_at_once(guard))
        await_lock(guard, AR_NEVER);
    evict(guard, AR_NEVER);
}

void ar_guard_unlock_second(struct ar_guard *guard)
{
    if (atomic_exchange(&guard->lock, FREE) == TAKEN_WITH_SLEEPERS)
        ar_sys_futex_wake(&guard->lock, 1);
}

AR_NOINLINE static bool wait_to_enter(struct ar_guard *guard, bool has_lock, uint64_t patience_ns)
{
    /* Whoever is inside may be waiting in ar_guard_synchronize_anywhere(). */
    ar_guard_self->waiting = true;
    has_lock = has_lock || await_lock(guard, patience_ns);

    const bool entered = has_lock && evict(guard, patience_ns);
    ar_guard_self->waiting = false;
    if (has_lock && !entered)
        ar_guard_unlock_second(guard);
    return entered;
}

AR_INLINE bool enter_by_lock(struct ar_guard *guard, uint64_t patience_ns)
{
    struct ar_guard_thread *self = own_record();

    ar_store_release(&self->inside, (uintptr_t)self);

    const bool has_lock = take_at_once(guard);
    if ((!has_lock || ar_load_relaxed(&guard->favoured) || guard->evicted) &&
        !wait_to_enter(guard, has_lock, patience_ns)) {
        ar_store_release(&self->inside, 0);
        return false;
    }
    if (guard->last_holder != self)
        guard->streak_ns = guard->streak = 0;
    guard->last_holder = self;
    guard->streak++;
    self->has_lock = true;
    return true;
}

void ar_guard_lock(struct ar_guard *guard)
{
    enter_by_lock(guard, AR_NEVER);
}

bool ar_guard_try_lock(struct ar_guard *guard, uint64_t patience_ns)
{
    return enter_by_lock(guard, patience_ns);
}

void ar_guard_lock_afresh(struct ar_guard *guard, bool single_threaded)
{
    ar_guard_lock(guard);
    guard->single_threaded = single_threaded;
    guard->owed_to = NULL;
    guard->streak = 1;
    guard->streak_ns = 0;
}

static bool has_earned_bias(struct ar_guard *guard)
{
    if (guard->single_threaded || guard->owed_to == ar_guard_self)
        return true;
    guard->owed_to = NULL;
    if (guard->streak % ENTRIES_PER_CLOCK)
        return false;

    const uint64_t now_ns = ar_now_ns();
    guard->streak_ns = guard->streak_ns ?: now_ns;
    return now_ns - guard->streak_ns >= AR_BIAS_AFTER_NS;
}

void ar_guard_unlock(struct ar_guard *guard)
{
    struct ar_guard_thread *self = ar_guard_self;

    if (!self->never_favoured && has_earned_bias(guard) && have_membarrier &&
        !ar_load_relaxed(&guard->waiters)) {
        guard->streak_ns = ar_now_ns();
        ar_store_relaxed(&guard->favoured, self);
    }
    ar_guard_unlock_second(guard);
    self->has_lock = false;
    ar_store_release(&self->inside, 0);
}

void ar_guard_set_hazard(const void *object)
{
    ar_store_release(&own_record()->hazard, object);
    /* Pairs with the fence in ar_guard_is_hazard(). */
    if (object)
        ar_full_fence();
}

bool ar_guard_is_hazard(const void *object)
{
    ar_full_fence();
    for (const struct ar_guard_thread *thread = threads; thread; thread = thread->next)
        if (thread->hazard == object)
            return true;
    return false;
}

static bool may_be_inside(const struct ar_guard_thread *thread)
{
    return thread != ar_guard_self && thread->in_use && !thread->parked;
}

/* Returns what `inside` holds until the thread leaves its guard, or 0 if it has. */
static uintptr_t mark_section(struct ar_guard_thread *thread)
{
    /* Marks vary, or two threads that keep marking could hide a change from each other. */
    static _Atomic uintptr_t marks;
    uintptr_t seen = thread->inside;

    if (seen && !(seen & MARKS)) {
        const uintptr_t marked = seen | (marks++ % MARKS + 1);

        if (atomic_compare_exchange_strong(&thread->inside, &seen, marked))
            return marked;
    }
    return seen & MARKS ? seen : 0;
}

static void await_section(struct ar_guard_thread *thread, bool gives_up)
{
    const uintptr_t marked = mark_section(thread);
    uint32_t asleep = 0;

    for (uint32_t round = 0; marked && ar_load_acquire(&thread->inside) == marked &&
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
    for (struct ar_guard_thread *thread = threads; thread; thread = thread->next) {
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
    const bool inside = ar_guard_is_inside();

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
