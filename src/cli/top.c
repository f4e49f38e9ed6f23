/* `anyrdma top`: the table of `anyrdma stat`, with rates, over and over. */
#include <stdlib.h>

#include "base/clock.h"
#include "cli/arguments.h"
#include "cli/cli.h"
#include "cli/printable.h"
#include "cli/process_stats.h"
#include "cli/process_stats_report.h"
#include "cli/process_stats_table.h"
#include "cli/top_screen.h"

enum {
    PATIENCE_MS = 1000, /* a process that is silent delays each update by this much */
};

static const char usage[] =
    "Usage: anyrdma top [--interval SECONDS] [--count N] [PID]\n"
    "\n"
    "Show what 'anyrdma stat' does, as rates, until it is interrupted. On a terminal,\n"
    "q quits; the arrows, Page Up, Page Down, Home and End scroll; and p, n, s, r and v\n"
    "sort by pid, name, and what is sent, received and served.\n";

struct settings {
    uint64_t interval_ms;
    uint64_t count;
    const char *fabric;
};

static const struct ar_option options[] = {
    {"interval", &ar_duration_type, offsetof(struct settings, interval_ms), "SECONDS", "1", 10,
     3600000, .help = "The time between updates."},
    {"count", &ar_count_type, offsetof(struct settings, count), "N", NULL, 1, 1000000000,
     .help = "Stop after N updates."},
    AR_FABRIC_OPTION(struct settings),
    {0},
};

static void take_keys(void)
{
    ar_top_screen_serve(0);
}

static void print(const json_t *report)
{
    ar_process_stats_print(stdout, report);
    putchar('\n');
    ar_cli_finish_output();
}

static void watch(struct ar_stats_query *query, const struct settings *settings)
{
    const uint64_t interval_ns = settings->interval_ms * AR_MS;
    const struct timespec interval = ar_to_timespec(interval_ns);
    json_t *earlier = ar_process_stats_collect(query);
    json_t *report = ar_process_stats_report(earlier, earlier); /* with no rates yet */
    const bool has_screen = ar_top_screen_open();

    query->while_waiting = has_screen ? take_keys : NULL;
    for (uint64_t update = 0; update < settings->count; update++) {
        if (has_screen) {
            ar_top_screen_show(report);
            ar_top_screen_serve(ar_now_ns() + interval_ns);
        } else {
            nanosleep(&interval, NULL);
        }

        json_t *sample = ar_process_stats_collect(query);
        json_decref(report);
        report = ar_process_stats_report(sample, earlier);
        json_decref(earlier);
        earlier = sample;
        if (!has_screen)
            print(report);
    }
    /* The screen vanishes, and so the last table is left behind. */
    if (has_screen) {
        ar_top_screen_close();
        print(report);
    }
    json_decref(report);
    json_decref(earlier);
}

int main(int argc, char **argv)
{
    const struct ar_syntax syntax = {usage, options, .max_operands = 1};
    struct settings settings = {.count = UINT64_MAX};

    ar_option_set_defaults(options, &settings);
    const char *pid = *ar_arguments_read(&syntax, argc, argv, &settings);
    ar_processes_use_fabric(settings.fabric);
    ar_printable_start();

    struct ar_stats_query query = {.only = pid ? ar_process_parse_id(pid) : 0,
                                   .patience_ms = PATIENCE_MS};
    if (query.only)
        ar_process_require(query.only);
    watch(&query, &settings);
    return EXIT_SUCCESS;
}
