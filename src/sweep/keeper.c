#include "sweep/keeper.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/program.h"
#include "probe/census.h"

/* A limit of 1 byte: with 0, Linux would still hand the dump to a program such as systemd-coredump.
 */
static void forbid_core_dumps(void)
{
    struct rlimit limit;

    if (!getrlimit(RLIMIT_CORE, &limit) && limit.rlim_max)
        setrlimit(RLIMIT_CORE, &(struct rlimit){1, limit.rlim_max});
}

/* In a session of its own, so that it has no terminal and its `kill 0` reaches nothing else. */
static _Noreturn void become_command(char **command, int output_fd, const sigset_t *mask)
{
    const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

    if (nothing < 0 || dup2(nothing, STDIN_FILENO) < 0 || dup2(output_fd, STDOUT_FILENO) < 0 ||
        dup2(output_fd, STDERR_FILENO) < 0 || setsid() < 0)
        ar_cli_fail(AR_EXIT_CANNOT_RUN, "cannot prepare a run: %m");
    forbid_core_dumps();
    sigprocmask(SIG_SETMASK, mask, NULL);
    ar_cli_become_program(command);
}

/* False if none is left that may be killed. */
static bool kill_children(void)
{
    DIR *folder = opendir("/proc");
    bool has_killed = false;
    siginfo_t info;

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

        /* Only a child can be waited for, and its id stays its own until it has been. */
        if (pid > 0 && !waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL))
            has_killed |= !kill(pid, SIGKILL);
    }
    if (folder)
        closedir(folder);
    return has_killed;
}

/* The children of each that dies become this process's. */
static void kill_descendants(void)
{
    while (kill_children())
        for (int options = __WALL; waitpid(-1, NULL, options) > 0;)
            options |= WNOHANG;
}

/* The preloaded hooks of wait would note a crash only in the census of an outer sweep. */
static void reap(pid_t command, int status_fd)
{
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        if (WIFSIGNALED(status))
            ar_census_note_death(pid, WTERMSIG(status));
        if (pid == command && write(status_fd, &status, sizeof(status)) < 0)
            return; /* the sweep is gone, and its signal is on the way */
    }
}

static _Noreturn void keep(char **command, int output_fd, int status_fd, pid_t sweep,
                           const sigset_t *mask)
{
    sigset_t awaited;

    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGTERM);
    /* Out of the sweep's process group, which may be killed as a whole. */
    if (setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) || prctl(PR_SET_PDEATHSIG, SIGTERM) ||
        getppid() != sweep)
        _exit(EXIT_FAILURE);

    const pid_t child = fork();
    if (child < 0)
        _exit(EXIT_FAILURE);
    if (!child)
        become_command(command, output_fd, mask);
    while (sigwaitinfo(&awaited, NULL) != SIGTERM)
        reap(child, status_fd);
    reap(child, status_fd);
    kill_descendants();
    _exit(EXIT_SUCCESS);
}

struct ar_keeper ar_keeper_start(char **command)
{
    const pid_t sweep = getpid();
    int output[2], status[2];
    sigset_t all, before;

    if (pipe2(output, O_CLOEXEC) || pipe2(status, O_CLOEXEC) ||
        fcntl(output[0], F_SETFL, O_NONBLOCK))
        ar_cli_fail(AR_EXIT_CANNOT_RUN, "cannot make a pipe: %m");
    fflush(NULL);
    signal(SIGCHLD, SIG_DFL);
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);

    const pid_t pid = fork();
    if (pid < 0)
        ar_cli_fail(AR_EXIT_CANNOT_RUN, "cannot start a run: %m");
    if (!pid)
        keep(command, output[1], status[1], sweep, &before);
    sigprocmask(SIG_SETMASK, &before, NULL);
    close(output[1]);
    close(status[1]);
    return (struct ar_keeper){pid, output[0], status[0]};
}

void ar_keeper_end(const struct ar_keeper *keeper)
{
    kill(keeper->pid, SIGTERM);
    while (waitpid(keeper->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
}
