/* `anyrdma stat`: the processes that use the device, once. */
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/survey.h"

static const char usage[] =
    "Usage: anyrdma stat [--json] [PID]\n"
    "\n"
    "Show your processes that have the device open, or one of them: their QPs with\n"
    "state, peer and queue depths, what they have moved and by which way, and errors.\n"
    "\n"
    "Options:\n"
    "  --json  Print JSON, which has every counter\n"
    "  --help  Show this text\n";

int main(int argc, char **argv)
{
    struct ar_process only = {0};
    bool json = false;

    if (ar_cli_wants_help(argc, argv)) {
        fputs(usage, stdout);
        return ar_cli_finish_output();
    }
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--json") == 0)
            json = true;
        else if (argv[i][0] == '-' || only.pid)
            ar_cli_fail(AR_EXIT_USAGE, "unexpected '%s'; expected --json or one PID", argv[i]);
        else
            only = ar_process_get(ar_process_parse_id(argv[i]));
    }

    json_t *survey = ar_survey_take(only.pid ? &only : NULL);
    if (only.pid && !json_array_size(json_object_get(survey, "processes")))
        ar_cli_fail(EXIT_FAILURE, "process %d has ended, or belongs to another user", only.pid);
    if (json) {
        json_dumpf(survey, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        ar_survey_print(stdout, survey, NULL);
    }
    json_decref(survey);
    return ar_cli_finish_output();
}
