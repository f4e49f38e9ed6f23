/* The heap against a plain array, over seeded additions, removals and merges. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/heap.h"

#include <cmocka.h>

enum {
    NODES = 300,
    STEPS = 50000,
    KEYS = 100,
    MANY = 1000000,
};

static struct ar_heap_node nodes[NODES];
static int added_at[NODES]; /* the step, or 0 while it is in no heap */

static struct ar_heap_node *expected_first(void)
{
    struct ar_heap_node *first = NULL;

    for (size_t i = 0; i < NODES; i++)
        if (added_at[i] && (!first || nodes[i].key < first->key ||
                            (nodes[i].key == first->key && added_at[i] < added_at[first - nodes])))
            first = &nodes[i];
    return first;
}

static void take_some(struct ar_heap *heap, uint64_t key, bool put_back)
{
    struct ar_heap taken = {0};

    ar_heap_take_until(heap, key, &taken);
    assert_true(!heap->first || heap->first->key > key);
    if (put_back)
        ar_heap_merge(heap, &taken);
    while (taken.first) {
        assert_ptr_equal(taken.first, expected_first());
        assert_true(taken.first->key <= key);
        added_at[taken.first - nodes] = 0;
        ar_heap_remove(taken.first);
    }
}

static void the_least_and_oldest_comes_first(void **state)
{
    struct ar_heap heap = {0};
    unsigned int seed = 1;

    (void)state;
    for (int step = 1; step < STEPS; step++) {
        const size_t chosen = (size_t)rand_r(&seed) % NODES;
        const uint64_t key = (uint64_t)rand_r(&seed) % KEYS;

        assert_int_equal(ar_heap_holds(&nodes[chosen]), added_at[chosen] != 0);
        ar_heap_remove(&nodes[chosen]);
        added_at[chosen] = added_at[chosen] && step % 2 ? 0 : step;
        if (added_at[chosen])
            ar_heap_add(&heap, &nodes[chosen], key);
        if (step % 100 == 0)
            take_some(&heap, key, step % 300);
        assert_ptr_equal(heap.first, expected_first());
    }
}

/* A walk for each step would take hours, and recursion would overflow the stack. */
static void a_million_pass_through(void **state)
{
    struct ar_heap_node *many = calloc(MANY, sizeof(*many));
    struct ar_heap heap = {0};

    (void)state;
    for (uint64_t i = 0; i < MANY; i++)
        ar_heap_add(&heap, &many[i], i / 2);
    for (size_t i = 0; i < MANY; i++) {
        assert_ptr_equal(heap.first, &many[i]);
        ar_heap_remove(heap.first);
    }
    assert_null(heap.first);
    free(many);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_least_and_oldest_comes_first),
                                       cmocka_unit_test(a_million_pass_through)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
