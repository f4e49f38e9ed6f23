#include "core/process/huge_pages.h"

#include <errno.h>
#include <string.h>

#include "base/maps.h"
#include "base/sys.h"
#include "base/tuning.h"
#include "core/process/progress.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum {
    HUGE_BYTES = 2 << 20,
    SMALL_BYTES = 4096,
    HOT_KIB = AR_PASSES_BEFORE_COLLAPSE * (HUGE_BYTES >> 10),
    /* A range is looked at again after this much more, since the mapping may be a new one. */
    REST_KIB = 1 << 20,
};

#define NO_MEMORY_REST_NS AR_SECOND

/* KiB copied in one 2 MiB range. Racing updates may be lost, which does no harm. */
union tally {
    uint64_t word;
    struct {
        uint64_t range : 40;
        int64_t kib : 24;
    };
};

static struct ar_huge_pages *const state = &ar_process.huge_pages;

static bool take_setting(char *line, void *allowed)
{
    *(bool *)allowed = !strstr(line, "[never]");
    return false;
}

/* The kernel would collapse even where the administrator has turned huge pages off. */
static bool system_allows(void)
{
    bool allowed = false;

    ar_lines_walk("/sys/kernel/mm/transparent_hugepage/enabled", take_setting, &allowed);
    return allowed && ar_page_size() == SMALL_BYTES;
}

/* Collapsing a hole, the zero page or a page shared with a child would allocate memory. */
static bool owns_every_page(uintptr_t start)
{
    const uint64_t present = UINT64_C(1) << 63;
    const uint64_t of_file = UINT64_C(1) << 61;
    const uint64_t exclusive = UINT64_C(1) << 56;
    uint64_t pages[HUGE_BYTES / SMALL_BYTES];
    const int fd = ar_sys_open("/proc/thread-self/pagemap", O_RDONLY);
    bool owns = syscall(SYS_pread64, fd, pages, sizeof(pages),
                        start / SMALL_BYTES * sizeof(pages[0])) == sizeof(pages);

    ar_sys_close(fd);
    for (size_t i = 0; owns && i < ar_countof(pages); i++)
        owns = (pages[i] & (present | of_file | exclusive)) == (present | exclusive);
    return owns;
}

/* False if it is worth another try soon. The kernel refuses a range with MADV_NOHUGEPAGE. */
static bool collapse(uintptr_t start)
{
    if (!owns_every_page(start))
        return true;
    const uint64_t start_ns = ar_now_ns();
    const int error = ar_sys_madvise(start, HUGE_BYTES, MADV_COLLAPSE) ? errno : 0;
    const uint64_t took_ns = ar_now_ns() - start_ns;

    state->rests_until_ns =
        start_ns + took_ns * AR_COLLAPSE_REST_FACTOR + (error == ENOMEM ? NO_MEMORY_REST_NS : 0);
    return error != EAGAIN; /* a copy had a page pinned */
}

/* One range at a time, so that the thread's other work goes on in between. */
static void collapse_next(struct ar_task *task)
{
    if (!system_allows())
        state->unavailable = true;
    for (size_t step = 0; step < AR_HUGE_PAGE_TALLIES && !state->unavailable; step++) {
        _Atomic uint64_t *place = &state->tallies[state->cursor++ % AR_HUGE_PAGE_TALLIES];
        union tally tally = {ar_load_relaxed(place)};

        if (tally.kib < HOT_KIB)
            continue;
        tally.kib = collapse((uintptr_t)tally.range * HUGE_BYTES) ? -REST_KIB : 0;
        ar_store_relaxed(place, tally.word);
        ar_task_schedule(task, state->rests_until_ns);
        return;
    }
}

void ar_huge_pages_start(void)
{
    state->collapse.run = collapse_next;
}

void ar_huge_pages_note(uintptr_t start, size_t length)
{
    for (size_t bytes; length && !ar_load_relaxed(&state->unavailable);
         start += bytes, length -= bytes) {
        const uint64_t range = start / HUGE_BYTES;
        _Atomic uint64_t *place = &state->tallies[range % AR_HUGE_PAGE_TALLIES];
        union tally tally = {ar_load_relaxed(place)};

        bytes = ar_min(length, HUGE_BYTES - start % HUGE_BYTES);
        if (tally.range != range)
            tally = (union tally){.range = range};
        if (tally.kib >= HOT_KIB)
            continue;
        tally.kib += (int64_t)(bytes >> 10);
        ar_store_relaxed(place, tally.word);
        if (tally.kib >= HOT_KIB)
            ar_task_schedule(&state->collapse, state->rests_until_ns);
    }
}
