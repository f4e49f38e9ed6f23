/* The hash table keeps its entries, and its chains short, as it grows. */
#include <setjmp.h>
#include <stdarg.h>

#include "cm/protocol/table.h"

#include <cmocka.h>

enum {
    COUNT = 200000,
    LONGEST_CHAIN = 16,
};

static struct ar_cm_entry entries[COUNT];

static void chains_stay_short(void **state)
{
    static struct ar_cm_table table;

    (void)state;
    for (uint64_t i = 0; i < COUNT; i++)
        ar_cm_table_add(&table, &entries[i], i / 2);
    for (uint64_t key = 0; key < COUNT / 2; key++) {
        size_t length = 0;

        for (struct ar_cm_entry *entry = *ar_cm_table_bucket(&table, key); entry;
             entry = entry->next)
            length++;
        assert_in_range(length, 2, LONGEST_CHAIN);
        ar_cm_table_remove(&entries[2 * key]);
        assert_ptr_equal(ar_cm_table_find(&table, key), &entries[2 * key + 1]);
        assert_null(ar_cm_table_next(&entries[2 * key + 1]));
    }
}

static void coming_and_going_does_not_grow_it(void **state)
{
    static struct ar_cm_table table;
    struct ar_cm_entry entry;

    (void)state;
    for (uint64_t i = 0; i < COUNT; i++) {
        ar_cm_table_add(&table, &entry, i);
        ar_cm_table_remove(&entry);
    }
    assert_null(table.grown);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(chains_stay_short),
                                       cmocka_unit_test(coming_and_going_does_not_grow_it)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
