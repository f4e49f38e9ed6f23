/* Engines: membership, merging, timers and counters. Each test has a device of its own. */
#include "core/device/membership.h"
#include "hosts.h"
#include "unit.h"

struct counted_timer {
    struct ar_timer timer;
    _Atomic uint32_t firings;
    uint64_t fired_ns;
    struct counted_timer *cancels;
};

static struct ar_engine *create(struct ar_device *device, struct ar_member *member)
{
    assert_int_equal(ar_engine_create(device, member, true), 0);
    return ar_engine_of(member);
}

static void add(const struct ar_member *beside, struct ar_member *member)
{
    struct ar_engine *engine = ar_engine_enter(beside);

    ar_engine_add(engine, member);
    ar_engine_leave(engine);
}

static void remove_member(struct ar_member *member)
{
    struct ar_engine *engine = ar_engine_enter(member);

    ar_engine_remove(member);
    ar_engine_leave(engine);
}

/* Counts one request, and returns the engine in which it did. */
static struct ar_engine *visit(const struct ar_member *member)
{
    struct ar_engine *engine = ar_engine_enter(member);

    ar_engine_count(engine, AR_COUNT_SENT_REQUESTS, 1);
    ar_engine_leave(engine);
    return engine;
}

static struct ar_engine *find(const struct ar_device *device, uint32_t id)
{
    struct ar_engine *engine = ar_engine_enter_id(device, id);

    if (engine)
        ar_engine_leave(engine);
    return engine;
}

static void count_firing(struct ar_timer *timer)
{
    struct counted_timer *counted = ar_container_of(timer, struct counted_timer, timer);

    if (counted->cancels)
        ar_timer_cancel(&counted->cancels->timer);
    counted->fired_ns = ar_now_ns();
    counted->firings++;
}

static void start_timer(struct ar_engine *engine, struct counted_timer *counted, uint64_t at_ns)
{
    counted->timer.fire = count_firing;
    ar_timer_set(engine, &counted->timer, at_ns);
}

static void an_id_ends_with_the_last_member_and_is_not_reused(void **state)
{
    static struct ar_member members[3];
    struct ar_engine *engine = create(*state, &members[0]);
    const uint32_t id = engine->id;

    add(&members[0], &members[1]);
    remove_member(&members[0]);
    assert_ptr_equal(find(*state, id), engine);
    remove_member(&members[1]);
    assert_null(find(*state, id));
    assert_null(find(*state, 0));
    assert_null(find(*state, id + 1));

    assert_ptr_equal(create(*state, &members[2]), engine);
    assert_null(find(*state, id));
    assert_ptr_equal(find(*state, engine->id), engine);
}

static void a_merge_moves_the_smaller_engine_into_the_larger(void **state)
{
    for (int order = 0; order < 2; order++) {
        _Atomic uint32_t published = 0;
        struct ar_member members[3] = {{.published_id = &published}};
        const struct ar_engine *small = create(*state, &members[0]);
        const struct ar_engine *large = create(*state, &members[1]);
        const uint32_t small_id = small->id;
        const uint32_t large_id = large->id;

        add(&members[1], &members[2]);
        assert_int_equal(published, small_id);
        /* The small one now favours this thread, and must stop doing so. */
        assert_ptr_equal(visit(&members[0]), small);

        ar_engine_merge(&members[order], &members[!order]);
        ar_engine_merge(&members[0], &members[2]);
        for (size_t i = 0; i < ar_countof(members); i++)
            assert_ptr_equal(visit(&members[i]), large);
        assert_int_equal(large->member_count, 3);
        assert_int_equal(published, large_id);
        assert_null(find(*state, small_id));
        for (size_t i = 0; i < ar_countof(members); i++)
            remove_member(&members[i]);
    }
}

static void a_merged_engine_is_single_threaded_only_if_both_were(void **state)
{
    static struct ar_member members[3];

    create(*state, &members[0]);
    create(*state, &members[1]);
    assert_int_equal(ar_engine_create(*state, &members[2], false), 0);
    ar_engine_merge(&members[0], &members[1]);
    assert_true(ar_engine_of(&members[0])->guard.single_threaded);
    ar_engine_merge(&members[0], &members[2]);
    assert_false(ar_engine_of(&members[0])->guard.single_threaded);
}

static void *visit_in_thread(void *member)
{
    return visit(member);
}

static void a_waiter_follows_a_member_that_moves_meanwhile(void **state)
{
    static struct ar_member members[3];
    struct ar_engine *from = create(*state, &members[0]);
    struct ar_engine *into = create(*state, &members[1]);

    add(&members[0], &members[2]);
    ar_guard_lock(&from->guard);

    const pthread_t thread = start_thread(visit_in_thread, &members[2]);
    assert_eventually(from->guard.waiters);
    /* What a merge does to each member, at the moment that a merge cannot be made to choose. */
    ar_guard_lock_second(&into->guard);
    ar_engine_remove(&members[2]);
    ar_engine_add(into, &members[2]);
    ar_guard_unlock_second(&into->guard);
    ar_guard_unlock(&from->guard);
    assert_ptr_equal(join_thread(thread), into);
}

enum {
    CROWD = 64,
    VISITS = 20000,
};

static struct ar_member crowd[CROWD];

static void *visit_crowd(void *unused)
{
    for (uint32_t i = 0; i < VISITS; i++) {
        visit(&crowd[i % CROWD]);
        if (i % 256 == 0)
            usleep(50);
    }
    return unused;
}

static void no_count_is_lost_while_engines_merge_under_threads(void **state)
{
    for (size_t i = 0; i < CROWD; i++)
        assert_int_equal(ar_engine_create(*state, &crowd[i], i % 2), 0);

    const pthread_t threads[] = {start_thread(visit_crowd, NULL), start_thread(visit_crowd, NULL)};
    for (size_t step = 1; step < CROWD; step *= 2) {
        for (size_t i = 0; i < CROWD; i += 2 * step) {
            ar_engine_merge(&crowd[i], &crowd[i + step]);
            usleep(50);
        }
    }
    join_thread(threads[0]);
    join_thread(threads[1]);
    assert_int_equal(ar_engine_of(&crowd[0])->member_count, CROWD);
    assert_int_equal(ar_counter_read(*state, AR_COUNT_SENT_REQUESTS), 2 * VISITS);
}

static void counts_outlast_their_engine(void **state)
{
    struct ar_member member = {0};

    ar_counter_add(*state, AR_COUNT_SENT_REQUESTS, 100);
    for (int life = 1; life <= 3; life++) {
        create(*state, &member);
        visit(&member);
        remove_member(&member);
        assert_int_equal(ar_counter_read(*state, AR_COUNT_SENT_REQUESTS), 100 + life);
    }
    assert_int_equal(ar_counter_read(*state, AR_COUNT_SENT_BYTES), 0);
}

static void only_timers_that_are_still_due_fire(void **state)
{
    static struct counted_timer due, later, moved, cancelled, cancelled_by_due;
    static struct ar_member member;
    const uint64_t far_ns = ar_now_ns() + 3600 * AR_SECOND;

    create(*state, &member);

    /* The progress thread cannot fire any while this one is inside. */
    struct ar_engine *engine = ar_engine_enter(&member);
    due.cancels = &cancelled_by_due;
    start_timer(engine, &due, 1);
    start_timer(engine, &cancelled_by_due, 1);
    start_timer(engine, &later, far_ns);
    start_timer(engine, &moved, 1);
    start_timer(engine, &cancelled, 1);
    ar_timer_set(engine, &moved.timer, far_ns + 1);
    ar_timer_cancel(&cancelled.timer);
    ar_engine_fire_timers(engine);
    ar_engine_fire_timers(engine);

    assert_int_equal(due.firings, 1);
    assert_int_equal(later.firings + moved.firings + cancelled.firings + cancelled_by_due.firings,
                     0);
    assert_false(ar_timer_pending(&due.timer));
    assert_true(ar_timer_pending(&later.timer) && ar_timer_pending(&moved.timer));
    assert_int_equal(engine->wake_ns, far_ns);
    ar_engine_leave(engine);
}

static void a_timer_fires_unattended_and_not_early_after_a_merge(void **state)
{
    static struct counted_timer counted;
    static struct ar_member members[2];
    const struct ar_engine *heir = create(*state, &members[0]);

    create(*state, &members[1]);

    struct ar_engine *absorbed = ar_engine_enter(&members[1]);
    const uint64_t deadline_ns = ar_now_ns() + 100 * AR_MS;
    start_timer(absorbed, &counted, deadline_ns);
    ar_engine_leave(absorbed);
    ar_engine_merge(&members[0], &members[1]);
    assert_ptr_equal(ar_engine_of(&members[1]), heir);
    assert_eventually(counted.firings == 1);
    assert_true(counted.fired_ns >= deadline_ns);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(an_id_ends_with_the_last_member_and_is_not_reused,
                               unit_device_setup),
        cmocka_unit_test_setup(a_merge_moves_the_smaller_engine_into_the_larger, unit_device_setup),
        cmocka_unit_test_setup(a_merged_engine_is_single_threaded_only_if_both_were,
                               unit_device_setup),
        cmocka_unit_test_setup(a_waiter_follows_a_member_that_moves_meanwhile, unit_device_setup),
        cmocka_unit_test_setup(no_count_is_lost_while_engines_merge_under_threads,
                               unit_device_setup),
        cmocka_unit_test_setup(counts_outlast_their_engine, unit_device_setup),
        cmocka_unit_test_setup(only_timers_that_are_still_due_fire, unit_device_setup),
        cmocka_unit_test_setup(a_timer_fires_unattended_and_not_early_after_a_merge,
                               unit_device_setup),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
