/* `anyrdma top`: the table of `anyrdma stat`, with rates, over and over. */
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/cli.h"
#include "cli/survey.h"

static const char usage[] = "Usage: anyrdma top [--interval SECONDS] [--count N] [PID]\n"
                            "\n"
                            "Show what 'anyrdma stat' does, as rates, until it is interrupted.\n"
                            "\n"
                            "Options:\n"
                            "  --interval SECONDS  The time between updates. Default: 1\n"
                            "  --count N           Stop after N updates\n"
                            "  --help              Show this text\n";

static double read_value(char **argv, int *at, double least, double most)
{
    const char *option = argv[*at];
    const char *equals = strchr(option, '=');
    const char *word = equals ? equals + 1 : argv[++*at];
    char *end = NULL;
    const double value = word ? strtod(word, &end) : 0;

    if (!end || *end || !(value >= least && value <= most))
        ar_cli_fail(AR_EXIT_USAGE, "%.*s needs a number from %g to %.0f", (int)strcspn(option, "="),
                    option, least, most);
    return value;
}

static bool is_option(const char *word, const char *name)
{
    return strcspn(word, "=") == strlen(name) && strncmp(word, name, strlen(name)) == 0;
}

/* On a terminal each table replaces the last, and is cut to fit. */
static void show(const json_t *survey, const json_t *earlier)
{
    struct winsize window;
    char *table = NULL;
    size_t size = 0;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) || window.ws_row < 2) {
        ar_survey_print(stdout, survey, earlier);
        putchar('\n');
        return;
    }
    FILE *out = open_memstream(&table, &size);
    if (!out)
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    ar_survey_print(out, survey, earlier);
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
    struct ar_process only = {0};
    double seconds = 1;
    uint64_t count = UINT64_MAX;

    if (ar_cli_wants_help(argc, argv)) {
        fputs(usage, stdout);
        return ar_cli_finish_output();
    }
    for (int i = 1; i < argc; i++) {
        if (is_option(argv[i], "--interval"))
            seconds = read_value(argv, &i, 0.01, 3600);
        else if (is_option(argv[i], "--count"))
            count = (uint64_t)read_value(argv, &i, 1, 1e9);
        else if (argv[i][0] == '-' || only.pid)
            ar_cli_fail(AR_EXIT_USAGE, "unexpected '%s'; expected --interval, --count or one PID",
                        argv[i]);
        else
            only = ar_process_get(ar_process_parse_id(argv[i]));
    }

    const struct timespec interval = ar_to_timespec((uint64_t)(seconds * AR_SECOND));
    json_t *earlier = ar_survey_take(only.pid ? &only : NULL);
    while (count--) {
        nanosleep(&interval, NULL);
        json_t *survey = ar_survey_take(only.pid ? &only : NULL);

        show(survey, earlier);
        ar_cli_finish_output();
        json_decref(earlier);
        earlier = survey;
    }
    json_decref(earlier);
    return EXIT_SUCCESS;
}
