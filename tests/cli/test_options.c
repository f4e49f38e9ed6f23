/* Each type of value, and how the library reads its variables. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/options.h"
#include "probe/fault_spec.h"

#include <cmocka.h>

static void every_default_is_valid(void **state)
{
    struct ar_options options;

    (void)state;
    for (const struct ar_option *option = ar_option_table; option->name; option++) {
        assert_true(!option->initial || ar_option_parse(option, option->initial, &options));
        assert_true(!option->implied || ar_option_parse(option, option->implied, &options));
        assert_true(option->type == &ar_flag_type || option->placeholder);
    }
}

static void flags_and_choices(void **state)
{
    const struct ar_option flag = {.type = &ar_flag_type};
    const struct ar_option choice = {.type = &ar_choice_type, .placeholder = "one|fetch-add"};
    bool is_on = false;
    int index = 0;

    (void)state;
    assert_true(ar_option_parse(&flag, "On", &is_on) && is_on);
    assert_true(ar_option_parse(&flag, "0", &is_on) && !is_on);
    assert_false(ar_option_parse(&flag, "maybe", &is_on));
    assert_true(ar_option_parse(&choice, "FETCH_ADD", &index));
    assert_false(ar_option_parse(&choice, "fetch", &index));
    assert_false(ar_option_parse(&choice, "one|fetch-add", &index));
    assert_false(ar_option_parse(&choice, "", &index));
    assert_int_equal(index, 1);
}

enum {
    REFUSED = 12345
};

static uint64_t parsed(const struct ar_value_type *type, const char *text)
{
    const struct ar_option option = {.type = type, .most = UINT64_MAX};
    uint64_t number = REFUSED;
    const bool is_valid = ar_option_parse(&option, text, &number);

    assert_int_equal(is_valid, number != REFUSED);
    return number;
}

static void numbers(void **state)
{
    static const char *const same[] = {"65536", "065536", "0x10000", "64K",
                                       "64k",   "64 KiB", "64kb"};
    static const char *const bad[] = {"18446744073709551616",
                                      "16777216T",
                                      "1e20",
                                      "-1",
                                      "",
                                      "K",
                                      "1.5G",
                                      "1.000",
                                      "1,000",
                                      "1 000",
                                      "1KK",
                                      "0x",
                                      "1e"};

    (void)state;
    for (size_t i = 0; i < ar_countof(same); i++)
        assert_int_equal(parsed(&ar_size_type, same[i]), 65536);
    for (size_t i = 0; i < ar_countof(bad); i++)
        assert_int_equal(parsed(&ar_count_type, bad[i]), REFUSED);
    assert_int_equal(parsed(&ar_count_type, "18446744073709551615"), UINT64_MAX);
    assert_int_equal(parsed(&ar_count_type, "2e6"), 2000000);
    assert_int_equal(parsed(&ar_size_type, "3T"), UINT64_C(3) << 40);
}

static void durations(void **state)
{
    static const char *const same[] = {"0.29", ".29s", "29e-2", "290ms", "290 MS", "290000us"};
    static const char *const bad[] = {"nan", "inf", "-1", "", "s", "1m", "0,29", "1e30"};

    (void)state;
    for (size_t i = 0; i < ar_countof(same); i++)
        assert_int_equal(parsed(&ar_duration_type, same[i]), 290);
    for (size_t i = 0; i < ar_countof(bad); i++)
        assert_int_equal(parsed(&ar_duration_type, bad[i]), REFUSED);
}

static void faults_take_the_same_spellings(void **state)
{
    static struct ar_fault_list list;

    (void)state;
    assert_true(ar_fault_list_parse("reg_mr:nth=1K:errno=EOPNOTSUPP;poll_cq:errno=eproto;"
                                    "delay:chance=0.7%:time=1.5 ms;send:status=rem-op-err",
                                    NULL, &list));
    assert_int_equal(list.specs[0].nth, 1024);
    assert_int_equal(list.specs[0].error, EOPNOTSUPP);
    assert_int_equal(list.specs[1].error, EPROTO);
    assert_int_equal(list.specs[2].chance, 7000000);
    assert_int_equal(list.specs[2].time_ns, 1500000);
    assert_int_equal(list.specs[3].status, IBV_WC_REM_OP_ERR);
}

static void variables_are_read_once(void **state)
{
    static char file[] = "ANYRDMA_COUNTERS_FILE=/counters";

    (void)state;
    clearenv();
    putenv(file);
    setenv("ANYRDMA_PROCESS_VM", "Always", 1);
    setenv("ANYRDMA_NET", "ALL", 1);
    setenv("ANYRDMA_LOG", "loud", 1);
    assert_int_equal(ar_options()->process_vm, AR_ALWAYS);
    assert_int_equal(ar_options()->zerocopy, AR_AUTO);
    assert_int_equal(ar_options()->log_level, AR_LOG_WARNING);
    assert_string_equal(ar_options()->net, "ALL");
    memset(file, 'x', strlen(file));
    assert_string_equal(ar_options()->counters_file, "/counters");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_default_is_valid),
        cmocka_unit_test(flags_and_choices),
        cmocka_unit_test(numbers),
        cmocka_unit_test(durations),
        cmocka_unit_test(faults_take_the_same_spellings),
        cmocka_unit_test(variables_are_read_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
