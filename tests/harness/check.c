#include "check.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int process;
static struct last_mark *shared_place;
static const char *(*release_output)(void);
static _Thread_local const char *marked_file = "harness";
static _Thread_local int marked_line;
static _Thread_local char noted[160];

void mark(const char *file, int line)
{
    /* The line of the case says more than a line of the harness. */
    if (strstr(file, "/harness/"))
        return;
    marked_file = file;
    marked_line = line;
    if (shared_place) {
        ar_store_relaxed(&shared_place->file, file);
        ar_store_relaxed(&shared_place->line, line);
    }
}

void note(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(noted, sizeof(noted), format, arguments);
    va_end(arguments);
}

void fail(const char *format, ...)
{
    const int error = errno;
    char message[400];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    fflush(stdout);
    if (release_output)
        fputs(release_output(), stderr);
    fprintf(stderr, "  %s:%d: process %d: %s%s%s (errno %d)\n", basename(marked_file), marked_line,
            process, message, *noted ? "; " : "", noted, error);
    _exit(EXIT_FAILURE);
}

void check_equal(uint64_t actual, uint64_t expected, const char *text)
{
    if (actual != expected)
        fail("%s is %" PRId64 " (%#" PRIx64 "), not %" PRId64 " (%#" PRIx64 ")", text,
             (int64_t)actual, actual, (int64_t)expected, expected);
}

void report_as_process(int number, struct last_mark *place)
{
    process = number;
    shared_place = place;
}

void hold_output(const char *(*release)(void))
{
    release_output = release;
}
