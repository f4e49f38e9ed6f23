/* The interval tree against a plain array, over seeded insertions and removals. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/intervals.h"

#include <cmocka.h>

enum {
    NODES = 300,
    STEPS = 20000,
    SPACE = 2000,
};

static struct ar_interval nodes[NODES];
static bool inserted[NODES];

static bool count_visit(struct ar_interval *node, void *visits)
{
    ((unsigned int *)visits)[node - nodes]++;
    return true;
}

static void finds_exactly_the_overlaps(void **state)
{
    struct ar_interval *root = NULL;
    unsigned int seed = 1;

    (void)state;
    for (int step = 0; step < STEPS; step++) {
        const size_t chosen = (size_t)rand_r(&seed) % NODES;
        const uintptr_t start = (uintptr_t)rand_r(&seed) % SPACE;
        const uintptr_t end = start + 1 + (uintptr_t)rand_r(&seed) % (step % 8 ? 20 : SPACE);
        unsigned int visits[NODES] = {0};

        assert_true(ar_intervals_visit(root, start, end, count_visit, visits));
        for (size_t i = 0; i < NODES; i++)
            assert_int_equal(visits[i],
                             inserted[i] && nodes[i].start < end && start < nodes[i].end);
        if (inserted[chosen]) {
            ar_intervals_remove(&root, &nodes[chosen]);
        } else {
            nodes[chosen] = (struct ar_interval){.start = start, .end = end};
            ar_intervals_insert(&root, &nodes[chosen]);
        }
        inserted[chosen] = !inserted[chosen];
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(finds_exactly_the_overlaps)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
