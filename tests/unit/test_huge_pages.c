/* Which ranges are collapsed into huge pages once they are hot. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/maps.h"
#include "base/sys.h"
#include "core/process/huge_pages.h"
#include "core/process/progress.h"

#include <cmocka.h>

#define HUGE ((size_t)2 << 20)

enum {
    COLLAPSE = 25,
    SKIPPED = 77,
};

static bool take_huge_kib(char *line, void *kib)
{
    if (strncmp(line, "AnonHugePages:", 14) == 0)
        *(long *)kib = strtol(line + 14, NULL, 10);
    return true;
}

static size_t huge_pages(void)
{
    long kib = 0;

    ar_lines_walk("/proc/self/smaps_rollup", take_huge_kib, &kib);
    return (size_t)kib * 1024 / HUGE;
}

static char *map_range(size_t touched_bytes)
{
    char *area = mmap(NULL, 2 * HUGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (area == MAP_FAILED || !area)
        abort();
    return memset((char *)ar_align_up((uintptr_t)area, HUGE), 1, touched_bytes);
}

static void pass_over(const char *range, int times)
{
    while (times--)
        ar_huge_pages_note((uintptr_t)range, HUGE);
}

static void only_hot_ranges_that_are_wholly_owned(void **state)
{
    const size_t before = huge_pages();
    char *refused = map_range(HUGE);
    const char *with_zero_page = map_range(HUGE - 4096);

    (void)state;
    assert_int_equal(madvise(refused, HUGE, MADV_NOHUGEPAGE), 0);
    assert_int_equal(((const volatile char *)with_zero_page)[HUGE - 1], 0);
    pass_over(refused, 32);
    pass_over(with_zero_page, 32);
    pass_over(map_range(HUGE / 2), 32);
    pass_over(map_range(HUGE), 31);
    /* The thread goes round the table, and a later mapping's place is a lap away. */
    for (size_t hot = 1; hot <= 3; hot++) {
        pass_over(map_range(HUGE), 32);
        while (huge_pages() < before + hot)
            ar_sys_sleep(AR_MS);
    }
    assert_int_equal(huge_pages(), before + 3);
}

static bool is_on_request(char *line, void *on_request)
{
    *(bool *)on_request = strstr(line, "[madvise]");
    return false;
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_hot_ranges_that_are_wholly_owned)};
    bool on_request = false;

    ar_lines_walk("/sys/kernel/mm/transparent_hugepage/enabled", is_on_request, &on_request);
    if (!on_request || madvise(map_range(HUGE), HUGE, COLLAPSE)) {
        puts("this kernel does not make huge pages on request alone");
        return SKIPPED;
    }
    ar_huge_pages_start();
    if (ar_progress_start())
        return EXIT_FAILURE;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
