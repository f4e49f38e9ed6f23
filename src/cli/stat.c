/* `anyrdma stat`: the processes that use the device, once. */
#include <stdlib.h>

#include "cli/arguments.h"
#include "cli/cli.h"
#include "cli/printable.h"
#include "cli/process_call.h"
#include "cli/process_stats.h"
#include "cli/process_stats_report.h"
#include "cli/process_stats_table.h"

static const char usage[] =
    "Usage: anyrdma stat [--json] [PID]\n"
    "\n"
    "Show your processes that have the device open: the port, faults and regions, what\n"
    "they have sent, received and served, errors, and each QP with its state, queues and\n"
    "peer. With a PID, show only that one, and list its regions.\n";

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
    ar_printable_start();

    const struct ar_stats_query query = {.only = pid ? ar_process_parse_id(pid) : 0,
                                         .lists_regions = pid || settings.json,
                                         .patience_ms = AR_CALL_PATIENCE_MS};
    if (query.only)
        ar_process_require(query.only);

    json_t *sample = ar_process_stats_collect(&query);
    json_t *stats = ar_process_stats_report(sample, NULL);
    json_decref(sample);
    if (query.only && !json_array_size(json_object_get(stats, "processes")))
        ar_cli_fail(EXIT_FAILURE, "process %d has ended", query.only);
    if (settings.json) {
        json_dumpf(stats, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        ar_process_stats_print(stdout, stats);
    }
    json_decref(stats);
    return ar_cli_finish_output();
}
