#include "cli/validate.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/environment.h"
#include "probe/checks.h"
#include "probe/fault_spec.h"
#include "probe/pcap.h"
#include "probe/profile.h"

static void validate_faults(const char *text)
{
    struct ar_fault_list list;

    if (!ar_fault_list_parse(text, &list))
        ar_cli_fail(AR_EXIT_USAGE, "%s", list.problem);
}

static void validate_checks(const char *list)
{
    uint32_t checks = 0;
    const char *bad = ar_checks_parse(list, &checks);

    if (bad)
        ar_cli_fail(AR_EXIT_USAGE, "unknown strict check '%.*s'; expected one of %s",
                    (int)strcspn(bad, "," AR_OPTION_SEPARATOR), bad, AR_CHECK_NAMES);
}

static void validate_profile(const char *source)
{
    struct ar_profile_problem problem;
    struct ar_profile profile;
    struct stat status;

    if (!ar_profile_load(source, &profile, &problem))
        ar_cli_fail(AR_EXIT_USAGE, "profile '%s': %s", source, problem.text);
    for (char *rest = problem.warnings, *line; *(line = strsep(&rest, "\n")) && rest;)
        fprintf(stderr, "anyrdma: profile '%s': %s\n", source, line);
    if (ar_profile_is_shipped(source))
        return;

    /* Each process loads the profile: from any working directory, and after a pipe is drained. */
    char *path =
        stat(source, &status) == 0 && S_ISREG(status.st_mode) ? realpath(source, NULL) : NULL;
    ar_environment_take("ANYRDMA_PROFILE",
                        path ? path : ar_cli_format("%s", ar_profile_inline(&profile).text));
}

static void validate_counters_file(const char *path)
{
    if (!ar_cli_is_writable(path))
        ar_cli_fail(AR_EXIT_USAGE, "cannot append the counters to %s: %m", path);
}

static void validate_capture(const char *path)
{
    const char *problem;
    const int fd = ar_pcap_open(path, &problem);

    if (fd < 0)
        ar_cli_fail(AR_EXIT_USAGE, "cannot capture to %s: %s", path, problem);
    close(fd);
}

static void validate_log_file(const char *path)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK, 0600);

    if (fd < 0)
        ar_cli_fail(AR_EXIT_USAGE, "cannot log to %s: %m", path);
    close(fd);
}

void ar_validate_options(void)
{
    /* Those that create a file come last. */
    static const struct {
        const char *variable;
        void (*validate)(const char *value);
    } options[] = {
        {"ANYRDMA_FAULT", validate_faults},    {"ANYRDMA_STRICT_SKIP", validate_checks},
        {"ANYRDMA_PROFILE", validate_profile}, {"ANYRDMA_COUNTERS_FILE", validate_counters_file},
        {"ANYRDMA_CAPTURE", validate_capture}, {"ANYRDMA_LOG_FILE", validate_log_file},
    };

    for (size_t i = 0; i < ar_countof(options); i++) {
        const char *value = getenv(options[i].variable);

        if (value && *value)
            options[i].validate(value);
    }
}
