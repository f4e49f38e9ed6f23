/* Each kind of option, and how the library reads its variables. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/options.h"

#include <cmocka.h>

static void every_default_is_valid(void **state)
{
    struct ar_options options;

    (void)state;
    for (size_t i = 0; i < ar_option_count; i++) {
        const struct ar_option *option = &ar_option_table[i];

        assert_true(!option->initial || ar_option_parse(option, option->initial, &options));
        assert_true(!option->implied || ar_option_parse(option, option->implied, &options));
        assert_true(option->kind == AR_OPTION_FLAG || option->choices || option->placeholder);
    }
}

static void flags_and_numbers(void **state)
{
    const struct ar_option flag = {.kind = AR_OPTION_FLAG};
    const struct ar_option number = {.kind = AR_OPTION_NUMBER};
    union {
        struct ar_options options;
        bool flag;
        uint64_t number;
    } field;

    (void)state;
    assert_true(ar_option_parse(&flag, "on", &field.options) && field.flag);
    assert_true(ar_option_parse(&flag, "0", &field.options) && !field.flag);
    assert_false(ar_option_parse(&flag, "maybe", &field.options));
    assert_true(ar_option_parse(&number, "18446744073709551615", &field.options));
    assert_false(ar_option_parse(&number, "18446744073709551616", &field.options));
    assert_false(ar_option_parse(&number, "-1", &field.options));
    assert_false(ar_option_parse(&number, "1k", &field.options));
    assert_false(ar_option_parse(&number, "", &field.options));
    assert_int_equal(field.number, UINT64_MAX);
}

static void variables_are_read_once(void **state)
{
    static char file[] = "ANYRDMA_COUNTERS_FILE=/counters";

    (void)state;
    clearenv();
    putenv(file);
    setenv("ANYRDMA_PROCESS_VM", "always", 1);
    setenv("ANYRDMA_LOG", "loud", 1);
    assert_int_equal(ar_options()->process_vm, AR_ALWAYS);
    assert_int_equal(ar_options()->zerocopy, AR_AUTO);
    assert_int_equal(ar_options()->log_level, AR_LOG_WARNING);
    memset(file, 'x', strlen(file));
    assert_string_equal(ar_options()->counters_file, "/counters");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_default_is_valid),
        cmocka_unit_test(flags_and_numbers),
        cmocka_unit_test(variables_are_read_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
