#include "cli/validate.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/options.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "cli/environment.h"
#include "core/host/fabric.h"
#include "probe/checks.h"
#include "probe/device_list.h"
#include "probe/fault_spec.h"
#include "probe/pcap/pcap.h"
#include "probe/profile/profile.h"
#include "probe/strict/suppressions.h"

static void pass_profile_on(enum ar_profile_use use, const char *variable)
{
    const struct ar_profiles *profiles = ar_profiles_in_force(use);
    const char *source = ar_profile_source(use);
    struct stat status;

    for (const char *line = profiles->warnings, *end; (end = strchr(line, '\n')); line = end + 1)
        fprintf(stderr, "anyrdma: %s '%s': %.*s\n", ar_profile_option(use), source,
                (int)(end - line), line);
    if (!source || ar_profile_is_shipped(source))
        return;

    /* Each process loads the profile: from any working directory, and after a pipe is drained. */
    char *path =
        stat(source, &status) == 0 && S_ISREG(status.st_mode) ? realpath(source, NULL) : NULL;
    char *value = path ?: ar_profiles_inline(profiles);
    if (!value)
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    ar_environment_take(variable, value);
}

/* Its host can then be named before the program has opened a device. */
static void join_fabric(const char *folder)
{
    struct ar_fabric fabric;
    struct ar_phrase problem;

    if (ar_fabric_open(&fabric, folder, true, &problem) || ar_fabric_join(&fabric, &problem))
        ar_cli_fail(AR_EXIT_USAGE, "%s", problem.text);
    ar_fabric_close(&fabric);
}

static void check_capture(const struct ar_options *options)
{
    struct ar_pcap pcap;
    struct ar_phrase problem;

    if (!options->capture) {
        /* No error: a script may give each of its processes a file by the variable. */
        if (options->capture_snaplen || options->capture_limit)
            fprintf(stderr, "anyrdma: --capture-%s does nothing without --capture FILE\n",
                    options->capture_snaplen ? "snaplen" : "limit");
        return;
    }
    if (!ar_pcap_open(&pcap, options->capture, options->capture_limit, &problem))
        ar_cli_fail(AR_EXIT_USAGE, "cannot capture to %s: %s", options->capture, problem.text);
    ar_pcap_close(&pcap);
}

void ar_validate_options(void)
{
    const struct ar_options *options = ar_options();
    struct ar_device_list devices;
    const char *names[AR_MAX_DEVICES + 1] = {NULL};
    struct ar_fault_list faults;
    static struct ar_suppressions suppressions;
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
    if (options->suppressions && !ar_suppressions_read(options->suppressions, &suppressions))
        ar_cli_fail(AR_EXIT_USAGE, "%s", suppressions.problem.text);
    pass_profile_on(AR_USE_LIMITS, "ANYRDMA_PROFILE");
    pass_profile_on(AR_USE_IMITATION, "ANYRDMA_IMITATE");
    if (options->counters_file && !ar_cli_is_writable(options->counters_file))
        ar_cli_fail(AR_EXIT_USAGE, "cannot append the counters to %s: %m", options->counters_file);

    /* These create files, so they come last. */
    if (options->fabric)
        join_fabric(options->fabric);

    check_capture(options);

    const int fd = options->log_file
                       ? ar_sys_open(options->log_file, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK)
                       : -1;
    if (options->log_file && fd < 0)
        ar_cli_fail(AR_EXIT_USAGE, "cannot log to %s: %m", options->log_file);
    ar_sys_close(fd);
}
