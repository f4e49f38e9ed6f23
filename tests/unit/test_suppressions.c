/* Which frames a suppression matches, among them the names that only C++ has. */
#include "probe/strict/suppressions.h"
#include "unit.h"

static bool matches(const char *pattern, const char *function)
{
    static struct ar_suppressions one = {.count = 1};

    one.at[0] = (struct ar_suppression){1, pattern};
    return ar_suppressions_match(&one, function, "/usr/lib/libstore.so.1");
}

static void test_names_match_without_their_decorations(void **state)
{
    (void)state;
    assert_true(matches("put", "put.constprop.0"));
    assert_true(matches("Store::put", "Store::put(char const*, unsigned long)"));
    assert_true(matches("Store::*", "Store::put(int)"));
    assert_true(matches("push", "unsigned int push<ibv_mr>(ibv_mr*)"));
    assert_true(matches("libstore", NULL));
}

static void test_other_parts_of_a_name_do_not_match(void **state)
{
    (void)state;
    assert_false(matches("put", "put_all"));
    assert_false(matches("put", "Store::put(int)"));
    assert_false(matches("Key*", "Store::put(int, Key)"));
    assert_false(matches("lib", NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_names_match_without_their_decorations),
        cmocka_unit_test(test_other_parts_of_a_name_do_not_match),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
