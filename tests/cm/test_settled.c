/* Settled requests are remembered for long, and no other is taken for one. */
#include <setjmp.h>
#include <stdarg.h>

#include "cm/protocol/settled.h"
#include "cm/protocol/table.h"

#include <cmocka.h>

enum {
    LATER = 5000,
    COUNT = 100000,
};

/* Hashed twice, since one multiplication spreads numbers in a row too evenly. */
static uint64_t print_of(uint64_t number)
{
    return ar_cm_hash(ar_cm_hash(number + 1) >> 17 ^ number) | 1;
}

static void each_outlasts_thousands_of_later_ones(void **state)
{
    static struct ar_cm_settled settled;

    (void)state;
    for (uint64_t i = 0; i < COUNT; i++) {
        assert_false(ar_cm_settled_has(&settled, print_of(i)));
        ar_cm_settled_add(&settled, print_of(i));
        assert_true(i < LATER || ar_cm_settled_has(&settled, print_of(i - LATER)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_outlasts_thousands_of_later_ones)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
