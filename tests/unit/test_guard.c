/* The biased lock: exclusion, how a thread gains the bias, and how it loses it. */
#include <linux/membarrier.h>
#include <sys/syscall.h>

#include "base/guard.h"
#include "base/tuning.h"
#include "unit.h"

enum {
    THREADS = 3,
    ENTRIES = 20000,
};

static struct ar_guard guard;
static _Atomic bool other_got_through;

static void reset(bool single_threaded)
{
    guard = (struct ar_guard){.single_threaded = single_threaded};
    other_got_through = false;
}

static void skip_without_membarrier(void)
{
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0))
        skip();
}

/* True if it entered by the bias. */
static bool enter(void)
{
    if (ar_guard_try_bias(&guard))
        return true;
    ar_guard_lock(&guard);
    return false;
}

static bool visit(void)
{
    const bool biased = enter();

    ar_guard_leave(&guard);
    return biased;
}

static void *visit_once(void *unused)
{
    enter();
    other_got_through = true;
    ar_guard_leave(&guard);
    return unused;
}

/* Runs `other` while this thread is inside, and checks that it gets through only afterwards. */
static void assert_holds_back(void *(*other)(void *))
{
    const pthread_t thread = start_thread(other, NULL);

    let_others_run();

    const bool too_early = other_got_through;
    ar_guard_leave(&guard);
    join_thread(thread);
    assert_false(too_early);
    assert_true(other_got_through);
}

static void *count_inside(void *count)
{
    for (uint32_t i = 0; i < ENTRIES; i++) {
        enter();

        const uint32_t before = *(volatile uint32_t *)count;
        /* Sleeps inside and outside make the threads meet, even on one core. */
        if (i % 1000 == 999)
            usleep(100);
        *(volatile uint32_t *)count = before + 1;
        ar_guard_leave(&guard);
        if (i % 1000 == 0)
            usleep(100);
    }
    return NULL;
}

static void no_update_is_lost_under_either_policy(void **state)
{
    (void)state;
    for (int single_threaded = 0; single_threaded <= 1; single_threaded++) {
        pthread_t threads[THREADS];
        uint32_t count = 0;

        reset(single_threaded);
        for (size_t i = 0; i < THREADS; i++)
            threads[i] = start_thread(count_inside, &count);
        for (size_t i = 0; i < THREADS; i++)
            join_thread(threads[i]);
        assert_int_equal(count, THREADS * ENTRIES);
    }
}

static void the_lock_holds_another_thread_back(void **state)
{
    (void)state;
    reset(false);
    assert_false(enter());
    assert_holds_back(visit_once);
}

static void only_time_alone_earns_the_bias(void **state)
{
    (void)state;
    skip_without_membarrier();
    reset(false);
    for (int life = 0; life < 2; life++) {
        const uint64_t start_ns = ar_now_ns();

        while (!visit())
            assert_true(ar_now_ns() - start_ns < 60 * AR_SECOND);
        assert_true(ar_now_ns() - start_ns >= AR_BIAS_AFTER_NS);
        assert_true(visit());
        join_thread(start_thread(visit_once, NULL));
    }
}

static void *try_once(void *unused)
{
    other_got_through = ar_guard_try_lock(&guard, 0) || ar_guard_try_lock(&guard, AR_MS);
    if (other_got_through)
        ar_guard_unlock(&guard);
    return unused;
}

static void trying_gives_up_while_a_thread_is_inside(void **state)
{
    (void)state;
    reset(true);
    /* By the lock, and then by the bias, which the first of two tries takes away. */
    for (int i = 0; i < 2; i++) {
        enter();
        for (int tries = 0; tries < 2; tries++) {
            join_thread(start_thread(try_once, NULL));
            assert_false(other_got_through);
        }
        ar_guard_leave(&guard);
    }
    join_thread(start_thread(try_once, NULL));
    assert_true(other_got_through);
}

static void a_hazard_lasts_until_it_is_replaced(void **state)
{
    assert_false(ar_guard_is_hazard(&guard));
    ar_guard_set_hazard(&guard);
    assert_true(ar_guard_is_hazard(&guard));
    assert_false(ar_guard_is_hazard(state));
    ar_guard_set_hazard(NULL);
    assert_false(ar_guard_is_hazard(&guard));
}

static void revoking_the_bias_waits_for_its_thread_to_leave(void **state)
{
    (void)state;
    skip_without_membarrier();
    reset(true);
    assert_false(visit());
    assert_true(enter());
    assert_holds_back(visit_once);
    assert_false(visit());
    assert_true(visit());
}

static void *visit_as_second(void *unused)
{
    static struct ar_guard first;

    ar_guard_lock(&first);
    ar_guard_lock_second(&guard);
    other_got_through = true;
    ar_guard_unlock_second(&guard);
    ar_guard_unlock(&first);
    return unused;
}

static void taking_it_as_a_second_guard_revokes_the_bias_too(void **state)
{
    (void)state;
    skip_without_membarrier();
    reset(true);
    visit();
    assert_true(enter());
    assert_holds_back(visit_as_second);
    assert_false(visit());
}

static void *visit_as_helper(void *biased)
{
    ar_guard_become_helper();
    for (int i = 0; i < ENTRIES; i++)
        *(bool *)biased |= visit();
    return NULL;
}

static void a_helper_never_gains_the_bias(void **state)
{
    bool biased = false;

    (void)state;
    reset(true);
    join_thread(start_thread(visit_as_helper, &biased));
    assert_false(biased);
}

static void an_old_bias_outlives_a_visit_by_the_helper(void **state)
{
    bool helper_was_biased = false;

    (void)state;
    skip_without_membarrier();
    reset(false);
    for (const uint64_t start_ns = ar_now_ns(); !visit();)
        assert_true(ar_now_ns() - start_ns < 60 * AR_SECOND);
    usleep(2 * AR_BIAS_PAYS_NS / AR_US);
    join_thread(start_thread(visit_as_helper, &helper_was_biased));
    assert_false(visit());
    assert_true(visit());

    /* Another thread of the program ends the claim. */
    usleep(2 * AR_BIAS_PAYS_NS / AR_US);
    join_thread(start_thread(visit_as_helper, &helper_was_biased));
    join_thread(start_thread(visit_once, NULL));
    assert_false(visit());
    assert_false(visit());
}

static void *synchronize(void *unused)
{
    ar_guard_synchronize();
    other_got_through = true;
    return unused;
}

static void synchronize_waits_for_a_thread_inside(void **state)
{
    (void)state;
    reset(true);
    /* By the lock, and then by the bias. */
    for (int i = 0; i < 2; i++) {
        other_got_through = false;
        enter();
        assert_holds_back(synchronize);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_update_is_lost_under_either_policy),
        cmocka_unit_test(the_lock_holds_another_thread_back),
        cmocka_unit_test(only_time_alone_earns_the_bias),
        cmocka_unit_test(trying_gives_up_while_a_thread_is_inside),
        cmocka_unit_test(a_hazard_lasts_until_it_is_replaced),
        cmocka_unit_test(revoking_the_bias_waits_for_its_thread_to_leave),
        cmocka_unit_test(taking_it_as_a_second_guard_revokes_the_bias_too),
        cmocka_unit_test(a_helper_never_gains_the_bias),
        cmocka_unit_test(an_old_bias_outlives_a_visit_by_the_helper),
        cmocka_unit_test(synchronize_waits_for_a_thread_inside),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
