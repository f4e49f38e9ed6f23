/* `anyrdma sweep`: a clean run, and then a run for each fault that it had an occasion for. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/cli.h"
#include "sweep/json.h"
#include "sweep/junit.h"
#include "sweep/outcome.h"
#include "sweep/repeat.h"
#include "sweep/report.h"

#define CLEAN_TIMEOUT_NS (60 * AR_SECOND)
/* Error paths are often slower than the clean one: they sleep, or run out of retries. */
#define SLACK_NS (2 * AR_SECOND)
/* A server whose client has given up would use up the whole time-out. */
#define PATIENCE_NS (500 * AR_MS)

enum {
    SLOWDOWN = 3,
    TRIES = 3, /* for a site that the program reaches only with some timings */
};

static struct ar_sweep_settings settings;
static struct ar_plan plan;
static struct ar_run run;

static void run_cleanly(void)
{
    const uint64_t given_ns = settings.timeout_ms * AR_MS;

    ar_report_progress("the clean run");
    ar_run_perform(&run, &(struct ar_run_order){.command = settings.command,
                                                .timeout_ns = given_ns ?: CLEAN_TIMEOUT_NS});
    ar_report_progress(NULL);

    const char *problem = ar_outcome_of_clean_run(&run);
    if (problem) {
        ar_report_output(stderr, run.output, SIZE_MAX);
        ar_cli_fail(AR_EXIT_USAGE, "cannot sweep, because of the run without a fault: %s", problem);
    }
    ar_plan_make(&plan, &run, &settings.only);
    plan.timeout_ns = given_ns ?: SLOWDOWN * plan.clean_ns + SLACK_NS;
}

static void run_with(const char *fault)
{
    const uint64_t patience_ns =
        settings.timeout_ms ? plan.timeout_ns : plan.clean_ns + PATIENCE_NS;

    free(run.output);
    ar_run_perform(&run, &(struct ar_run_order){settings.command, fault, plan.timeout_ns,
                                                patience_ns, ar_outcome_must_end, &plan});
}

static void try_case(struct ar_case *trial)
{
    char *title = ar_case_title(trial);
    char *progress = ar_cli_format("[%td/%zu] %s", trial - plan.cases + 1, plan.count, title);

    ar_report_progress(progress);
    run_with(trial->fault);
    if (!run.has_struck && trial->loose_fault) {
        free(trial->fault);
        trial->fault = trial->loose_fault;
        run_with(trial->fault);
    }
    ar_outcome_judge(&plan, &run, trial);
    for (int tries = 1; tries < TRIES && trial->result == AR_NOT_REACHED; tries++) {
        free(trial->detail);
        run_with(trial->fault);
        ar_outcome_judge(&plan, &run, trial);
    }
    ar_report_progress(NULL);
    trial->repeat = ar_repeat_run(&settings, trial->fault);
    trial->time_ns = run.time_ns;
    if (trial->result != AR_HANDLED || run.ledger->findings)
        trial->output = ar_cli_format("%s", run.output);
    free(progress);
    free(title);
}

/* A descriptor of ours must not be taken for one of them. */
static void fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            ar_cli_fail(AR_EXIT_CANNOT_RUN, "cannot open /dev/null: %m");
}

/* Its words are those of `anyrdma sweep ...`. */
int main(int argc, char **argv)
{
    fill_standard_descriptors();
    settings.anyrdma = *argv;
    ar_sweep_settings_read(&settings, argc - 1, argv + 1);
    ar_runs_prepare();
    run_cleanly();
    for (struct ar_case *trial = plan.cases; trial < plan.cases + plan.count; trial++) {
        try_case(trial);
        if (!settings.wants_json)
            ar_report_case(trial);
    }

    char *command = ar_repeat_command(&settings);
    if (settings.wants_json)
        ar_json_print(&plan, command);
    else
        ar_report_totals(&plan);
    if (settings.junit)
        ar_junit_write(&plan, command, settings.junit);
    free(command);
    ar_cli_finish_output();
    return ar_plan_count(&plan, AR_CRASHED) || ar_plan_count(&plan, AR_HUNG);
}
