#include "cli/validate.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/options.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "cli/environment.h"
#include "probe/checks.h"
#include "probe/device_list.h"
#include "probe/fault_spec.h"
#include "probe/pcap.h"
#include "probe/profile.h"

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

void ar_validate_options(void)
{
    const struct ar_options *options = ar_options();
    struct ar_device_list devices;
    const char *names[AR_MAX_DEVICES + 1] = {NULL};
    struct ar_fault_list faults;
    uint32_t checks = 0;
    const char *bad = options->strict_skip ? ar_checks_parse(options->strict_skip, &checks) : NULL;

    if (!ar_device_list_make(options, &devices))
        ar_cli_fail(AR_EXIT_USAGE, "%s", devices.problem);
    for (uint32_t i = 0; i < devices.count; i++)
        names[i] = devices.at[i].identity.name;
    if (options->fault && !ar_fault_list_parse(options->fault, names, &faults))
        ar_cli_fail(AR_EXIT_USAGE, "%s", faults.problem);
    if (bad)
        ar_cli_fail(AR_EXIT_USAGE, "unknown strict check '%.*s'; expected one of %s",
                    (int)strcspn(bad, "," AR_OPTION_SEPARATOR), bad, AR_CHECK_NAMES);
    if (options->profile)
        validate_profile(options->profile);
    if (options->counters_file && !ar_cli_is_writable(options->counters_file))
        ar_cli_fail(AR_EXIT_USAGE, "cannot append the counters to %s: %m", options->counters_file);

    /* These two create their file, so they come last. */
    int fd = -1;
    if (options->capture && (fd = ar_pcap_open(options->capture, &bad)) < 0)
        ar_cli_fail(AR_EXIT_USAGE, "cannot capture to %s: %s", options->capture, bad);
    ar_sys_close(fd);
    fd = options->log_file
             ? ar_sys_open(options->log_file, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK)
             : -1;
    if (options->log_file && fd < 0)
        ar_cli_fail(AR_EXIT_USAGE, "cannot log to %s: %m", options->log_file);
    ar_sys_close(fd);
}
