/* `anyrdma top`: the table of `anyrdma stat`, with rates, over and over. */
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/arguments.h"
#include "cli/cli.h"
#include "cli/process_stats.h"
#include "cli/process_stats_table.h"

static const char usage[] = "Usage: anyrdma top [--interval SECONDS] [--count N] [PID]\n"
                            "\n"
                            "Show what 'anyrdma stat' does, as rates, until it is interrupted.\n";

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

/* On a terminal each table replaces the last, and is cut to fit. */
static void show(const json_t *stats, const json_t *earlier)
{
    struct winsize window;
    char *table = NULL;
    size_t size = 0;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) || window.ws_row < 2) {
        ar_process_stats_print(stdout, stats, earlier);
        putchar('\n');
        return;
    }
    FILE *out = open_memstream(&table, &size);
    if (!out)
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    ar_process_stats_print(out, stats, earlier);
    fclose(out);
    fputs("\033[H", stdout);
    char *rest = table;
    for (int row = 1; row < window.ws_row && rest && *rest; row++)
        printf("%.*s\033[K\n", window.ws_col - 1, strsep(&rest, "\n"));
    fputs("\033[J", stdout);
    free(table);
}

int main(int argc, char **argv)
{
    const struct ar_syntax syntax = {usage, options, .max_operands = 1};
    struct settings settings = {.count = UINT64_MAX};

    ar_option_set_defaults(options, &settings);
    const char *pid = *ar_arguments_read(&syntax, argc, argv, &settings);
    ar_processes_use_fabric(settings.fabric);
    const pid_t only = pid ? ar_process_get(ar_process_parse_id(pid)).pid : 0;
    const struct timespec interval = ar_to_timespec(settings.interval_ms * AR_MS);
    json_t *earlier = ar_process_stats_collect(only);
    while (settings.count--) {
        nanosleep(&interval, NULL);
        json_t *stats = ar_process_stats_collect(only);

        show(stats, earlier);
        ar_cli_finish_output();
        json_decref(earlier);
        earlier = stats;
    }
    json_decref(earlier);
    return EXIT_SUCCESS;
}
