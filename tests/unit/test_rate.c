/* A port's rate from the codes for its width and speed. */
#include <setjmp.h>
#include <stdarg.h>

#include "preload/rate.h"

#include <cmocka.h>

static void knows_each_width_and_speed(void **state)
{
    static const struct {
        uint8_t width;
        uint32_t speed;
        struct ar_rate rate;
    } rows[] = {
        {1, 1, {25, 1, "SDR"}},     {8, 2, {600, 12, "DDR"}},       {4, 4, {800, 8, "QDR"}},
        {2, 8, {400, 4, "FDR10"}},  {2, 16, {560, 4, "FDR"}},       {2, 32, {1000, 4, "EDR"}},
        {16, 64, {1000, 2, "HDR"}}, {2, 128, {4000, 4, "NDR"}},     {2, 256, {8000, 4, "XDR"}},
        {0, 0, {25, 1, "SDR"}},     {128, 1 << 20, {25, 1, "SDR"}},
    };

    (void)state;
    for (size_t i = 0; i < ar_countof(rows); i++) {
        const struct ar_rate rate = ar_rate_of(
            &(struct ar_identity){.active_width = rows[i].width, .active_speed = rows[i].speed});

        assert_int_equal(rate.tenths_of_gbps, rows[i].rate.tenths_of_gbps);
        assert_int_equal(rate.lanes, rows[i].rate.lanes);
        assert_string_equal(rate.generation, rows[i].rate.generation);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(knows_each_width_and_speed)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
