#include "sweep/report.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    SHOWN_LINES = 10,
    USUAL_WIDTH = 80,
};

void ar_report_progress(const char *text)
{
    struct winsize size = {0};

    if (!isatty(STDERR_FILENO))
        return;
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);

    /* A line that wraps could not be taken away. */
    const size_t width = (size.ws_col ?: USUAL_WIDTH) - 1U;
    size_t length = text ? ar_min(strcspn(text, "\t\n"), width) : 0;
    while (length && ((uint8_t)text[length] & 0xc0) == 0x80)
        length--;
    fprintf(stderr, "\r\033[K%.*s", (int)length, text ?: "");
}

void ar_report_output(FILE *out, const char *output, size_t most_lines)
{
    size_t lines = 0;

    for (const char *at = output; *at; at++)
        lines += *at == '\n' || !at[1];
    if (lines > most_lines)
        fputs("    | [...]\n", out);
    for (const char *at = output; *at; lines--) {
        const size_t length = strcspn(at, "\n");

        if (lines <= most_lines)
            fprintf(out, "    | %.*s\n", (int)length, at);
        at += length + (at[length] != '\0');
    }
}

void ar_report_case(const struct ar_case *trial)
{
    char *title = ar_case_title(trial);

    printf("%-11s  %s\n", ar_result_name(trial->result), title);
    if (*trial->detail)
        printf("    %s\n", trial->detail);
    if (trial->output) {
        ar_report_output(stdout, trial->output, SHOWN_LINES);
        printf("    repeat: %s\n", trial->repeat);
    }
    fflush(stdout);
    free(title);
}

void ar_report_totals(const struct ar_plan *plan)
{
    printf("%zu fault%s", plan->count, plan->count == 1 ? "" : "s");
    for (enum ar_result result = 0; result < AR_RESULT_COUNT; result++)
        printf("%s %zu %s", result ? "," : ":", ar_plan_count(plan, result),
               ar_result_name(result));
    putchar('\n');
}
