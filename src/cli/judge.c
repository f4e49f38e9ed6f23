#include "cli/judge.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/inherited_fd.h"
#include "base/options.h"
#include "cli/cli.h"
#include "cli/environment.h"
#include "cli/program.h"
#include "probe/ledger.h"

static const struct ar_ledger *ledger;

/* A run that another has started is part of that one, unless it has other faults. */
static bool is_nested(void)
{
    ar_inherited_fds_read();
    return ar_ledger() && strcmp(ar_ledger()->faults, ar_options()->fault ?: "") == 0;
}

void ar_judge_prepare(bool stays)
{
    const struct ar_options *options = ar_options();

    if ((options->strict == AR_STRICT_OFF && !options->fault) || is_nested())
        return;
    if (options->log_file && !ar_log_file_secure(options->log_file, true))
        ar_cli_fail(AR_EXIT_USAGE, "cannot reserve room for findings in %s: %m", options->log_file);
    if (!(ledger = ar_ledger_create(options->fault, stays ? 0 : getpid())))
        ar_cli_fail(EXIT_FAILURE, "cannot make the memory in which findings are counted: %m");
    ar_environment_take(AR_INHERITED_VARIABLE,
                        ar_cli_format("%s", ar_inherited_fds_describe().text));
}

int ar_judge_conclude(int status)
{
    return ledger ? ar_ledger_judge(ledger, status) : status;
}

bool ar_judge_must_stay(void)
{
    struct ar_fault_list faults = {0};

    if (ar_options()->fault && !is_nested())
        ar_fault_list_parse(ar_options()->fault, NULL, &faults);
    for (size_t i = 0; i < faults.count; i++)
        if (faults.specs[i].is_required)
            return true;
    return false;
}

static _Noreturn void suffer(int number)
{
    sigset_t only;

    /* The program has left its core dump, if there is to be one. */
    prctl(PR_SET_DUMPABLE, 0);
    signal(number, SIG_DFL);
    sigemptyset(&only);
    sigaddset(&only, number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    exit(128 + number);
}

void ar_judge_run(char **program)
{
    static const int taken[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    const pid_t parent = getpid();
    struct sigaction on_child;
    sigset_t signals, before;
    siginfo_t caught;
    int status;

    sigemptyset(&signals);
    for (size_t i = 0; i < ar_countof(taken); i++)
        sigaddset(&signals, taken[i]);
    sigprocmask(SIG_BLOCK, &signals, &before);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &on_child);

    const pid_t child = fork();
    if (child < 0)
        ar_cli_fail(AR_EXIT_CANNOT_RUN, "cannot start '%s': %m", *program);
    if (!child) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
            _exit(EXIT_FAILURE);
        sigaction(SIGCHLD, &on_child, NULL);
        sigprocmask(SIG_SETMASK, &before, NULL);
        ar_cli_become_program(program);
    }
    /* What the terminal sends, it sends to the program too. */
    while (waitpid(child, &status, WNOHANG) != child)
        if (sigwaitinfo(&signals, &caught) > 0 && caught.si_signo != SIGCHLD &&
            caught.si_code != SI_KERNEL)
            kill(child, caught.si_signo);

    const int verdict = ar_judge_conclude(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
    if (WIFSIGNALED(status))
        suffer(WTERMSIG(status));
    exit(verdict);
}
