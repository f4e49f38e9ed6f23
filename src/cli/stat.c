/* `anyrdma stat`: the processes that use the device, once. */
#include <stdlib.h>

#include "cli/arguments.h"
#include "cli/cli.h"
#include "cli/process_stats.h"
#include "cli/process_stats_table.h"

static const char usage[] =
    "Usage: anyrdma stat [--json] [PID]\n"
    "\n"
    "Show your processes that have the device open, or one of them: their QPs with\n"
    "state, peer and queue depths, what they have moved and by which way, and errors.\n";

struct settings {
    bool json;
    const char *fabric;
};

static const struct ar_option options[] = {
    {"json", &ar_flag_type, .help = "Print JSON, which has every counter."},
    AR_FABRIC_OPTION(struct settings),
    {0},
};

int main(int argc, char **argv)
{
    struct settings settings = {0};
    const char *pid = *ar_arguments_read(&(struct ar_syntax){usage, options, .max_operands = 1},
                                         argc, argv, &settings);
    ar_processes_use_fabric(settings.fabric);
    const pid_t only = pid ? ar_process_get(ar_process_parse_id(pid)).pid : 0;
    json_t *stats = ar_process_stats_collect(only);
    if (only && !json_array_size(json_object_get(stats, "processes")))
        ar_cli_fail(EXIT_FAILURE, "process %d has ended, or belongs to another user", only);
    if (settings.json) {
        json_dumpf(stats, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        ar_process_stats_print(stdout, stats, NULL);
    }
    json_decref(stats);
    return ar_cli_finish_output();
}
