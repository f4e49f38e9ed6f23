#include "sweep/json.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/clock.h"
#include "cli/cli.h"

static json_t *describe_case(const struct ar_case *trial)
{
    return json_pack("{ss ss ss ss? ss? so? ss? ss ss ss ss? sI}", "result",
                     ar_result_name(trial->result), "kind", ar_fault_name(trial->kind), "program",
                     trial->program, "function", trial->function, "source", trial->source, "line",
                     trial->source ? json_integer(trial->line) : NULL, "site", trial->site, "fault",
                     trial->fault, "detail", trial->detail, "repeat", trial->repeat, "output",
                     trial->output, "time_ms", (json_int_t)(trial->time_ns / AR_MS));
}

void ar_json_print(const struct ar_plan *plan, const char *command)
{
    json_t *totals = json_object();
    json_t *results = json_array();
    int error = 0;

    for (enum ar_result result = 0; result < AR_RESULT_COUNT; result++)
        error |= json_object_set_new(totals, ar_result_name(result),
                                     json_integer((json_int_t)ar_plan_count(plan, result)));
    for (size_t i = 0; i < plan->count; i++)
        error |= json_array_append_new(results, describe_case(&plan->cases[i]));

    json_t *all = json_pack(
        "{ss sI sI so so}", "command", command, "clean_ms", (json_int_t)(plan->clean_ns / AR_MS),
        "timeout_ms", (json_int_t)(plan->timeout_ns / AR_MS), "totals", totals, "results", results);
    if (error || !all)
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    json_dumpf(all, stdout, JSON_INDENT(2));
    putchar('\n');
    json_decref(all);
}
