/* `anyrdma doctor`: a self-test, and what limits this machine or a program. */
#include "cli/doctor.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/cli.h"

static const char usage[] =
    "Usage: anyrdma doctor [PROGRAM]\n"
    "\n"
    "Test the device, and say what limits it on this machine and how to lift that.\n"
    "With PROGRAM, also say whether it can be given the device; it is not started.\n"
    "The exit status is 1 if something fails, and 0 if there are only limits.\n";

static bool has_failed;

void ar_doctor_say(enum ar_verdict_level level, const char *remedy, const char *format, ...)
{
    static const char *const labels[] = {"ok", "limit", "FAILED"};
    va_list arguments;

    printf("%-7s", labels[level]);
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    if (level != AR_DOCTOR_OK)
        printf("%-7sRemedy: %s\n", "", remedy);
    fflush(stdout);
    has_failed |= level == AR_DOCTOR_FAILURE;
}

int main(int argc, char **argv)
{
    if (ar_cli_wants_help(argc, argv)) {
        fputs(usage, stdout);
        return ar_cli_finish_output();
    }
    if (argc > 2 || (argc == 2 && argv[1][0] == '-'))
        ar_cli_fail(AR_EXIT_USAGE, "unexpected '%s'; expected at most a program", argv[argc - 1]);
    ar_doctor_test_device();
    ar_doctor_examine_host();
    if (argc == 2)
        ar_doctor_examine_program(argv[1]);
    return ar_cli_finish_output() || has_failed;
}
