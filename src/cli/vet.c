#include "cli/vet.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/environment.h"
#include "probe/checks.h"
#include "probe/fault_spec.h"
#include "probe/pcap.h"
#include "probe/profile.h"

static void vet_faults(const char *text)
{
    struct ar_fault_list list;

    if (!ar_fault_list_parse(text, &list))
        ar_cli_fail(AR_EXIT_USAGE, "%s", list.problem);
}

static void vet_checks(const char *list)
{
    uint32_t checks = 0;
    const char *bad = ar_checks_parse(list, &checks);

    if (bad)
        ar_cli_fail(AR_EXIT_USAGE, "unknown strict check '%.*s'; expected one of %s",
                    (int)strcspn(bad, "," AR_OPTION_SEPARATOR), bad, AR_CHECK_NAMES);
}

static void vet_profile(const char *source)
{
    struct ar_profile_problem problem;
    struct ar_profile profile;

    if (!ar_profile_load(source, &profile, &problem))
        ar_cli_fail(AR_EXIT_USAGE, "profile '%s': %s", source, problem.text);

    /* The program may change its working directory before it opens the device. */
    char *path = ar_profile_is_shipped(source) ? NULL : realpath(source, NULL);
    if (path)
        ar_environment_take("ANYRDMA_PROFILE", path);
}

static void vet_capture(const char *path)
{
    const char *problem;
    const int fd = ar_pcap_open(path, &problem);

    if (fd < 0)
        ar_cli_fail(AR_EXIT_USAGE, "cannot capture to %s: %s", path, problem);
    close(fd);
}

static void vet_log_file(const char *path)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK, 0600);

    if (fd < 0)
        ar_cli_fail(AR_EXIT_USAGE, "cannot log to %s: %m", path);
    close(fd);
}

void ar_vet_options(void)
{
    /* Those that create a file come last. */
    static const struct {
        const char *variable;
        void (*vet)(const char *value);
    } options[] = {
        {"ANYRDMA_FAULT", vet_faults},      {"ANYRDMA_STRICT_SKIP", vet_checks},
        {"ANYRDMA_PROFILE", vet_profile},   {"ANYRDMA_CAPTURE", vet_capture},
        {"ANYRDMA_LOG_FILE", vet_log_file},
    };

    for (size_t i = 0; i < ar_countof(options); i++) {
        const char *value = getenv(options[i].variable);

        if (value && *value)
            options[i].vet(value);
    }
}
