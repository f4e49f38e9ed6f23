/*
 * `anyrdma cluster run`. This process stays outside, and waits for the supervisor, which is the
 * first process of the cluster's PID namespace. The kernel ends all others with that one, and that
 * one with us. So nothing is left, however we end.
 */
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/maps.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "cli/judge.h"
#include "cluster/commands.h"
#include "cluster/session.h"
#include "cluster/shared_files.h"
#include "cluster/supervisor.h"

static bool add_identity(char *line, void *out)
{
    char *rest;
    const unsigned long first = strtoul(line, &rest, 10);

    strtoul(rest, &rest, 10);
    fprintf(out, "%lu %lu %lu\n", first, first, strtoul(rest, NULL, 10));
    return true;
}

static bool write_setting(pid_t pid, const char *name, const char *text)
{
    char *path = ar_cli_format("/proc/%d/%s", pid, name);
    const bool is_written = ar_cluster_write_file(path, text);

    free(path);
    return is_written;
}

/* Everybody keeps their id. Only root may bring the other users along. */
static bool map_ids(pid_t pid, const char *map, unsigned int own_id)
{
    char own_map[32];
    char text[4096] = "";
    FILE *out = geteuid() ? NULL : fmemopen(text, sizeof(text) - 1, "w");

    snprintf(own_map, sizeof(own_map), "/proc/self/%s", map);
    if (out) {
        ar_lines_walk(own_map, add_identity, out);
        fclose(out);
        if (write_setting(pid, map, text))
            return true;
    }
    snprintf(text, sizeof(text), "%u %u 1", own_id, own_id);
    return write_setting(pid, "setgroups", "deny") && write_setting(pid, map, text);
}

static pid_t start_supervisor(const struct ar_cluster_plan *plan)
{
    const long namespaces =
        CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWIPC;
    int go[2];
    char byte = 0;

    if (pipe2(go, O_CLOEXEC))
        ar_cli_fail(EXIT_FAILURE, "cannot make a pipe: %m");

    const pid_t pid = (pid_t)syscall(SYS_clone, namespaces | SIGCHLD, 0L, 0L, 0L, 0L);
    if (pid < 0)
        ar_cluster_refuse("make namespaces");
    if (!pid) {
        close(go[1]);
        /* In this order, so that our parent cannot die unnoticed. */
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) || read(go[0], &byte, 1) != 1)
            _exit(EXIT_FAILURE);
        close(go[0]);
        _exit(ar_cluster_supervise(plan));
    }
    if (!map_ids(pid, "uid_map", geteuid()) || !map_ids(pid, "gid_map", getegid()) ||
        write(go[1], &byte, 1) != 1)
        ar_cluster_refuse("take its place in a user namespace");
    close(go[0]);
    close(go[1]);
    return pid;
}

/* A shell inside cannot see our process group, and so could not hand the terminal back. */
static void reclaim_terminal(void)
{
    const int fd = ar_sys_open("/dev/tty", O_RDWR);
    const pid_t holder = tcgetpgrp(fd);

    signal(SIGTTOU, SIG_IGN);
    if (holder > 0 && kill(-holder, 0) && errno == ESRCH)
        tcsetpgrp(fd, getpgrp());
    ar_sys_close(fd);
}

int ar_cluster_run(int argc, char **argv, const char *anyrdma)
{
    static struct ar_cluster_plan plan;
    bool was_interrupted = false;
    siginfo_t caught;
    int status;

    plan.anyrdma = anyrdma;
    ar_cluster_plan_read(&plan, argc, argv);
    ar_judge_prepare(true);

    const sigset_t signals = ar_session_take_over_process();
    const pid_t supervisor = start_supervisor(&plan);
    while (waitpid(supervisor, &status, WNOHANG) != supervisor) {
        if (sigwaitinfo(&signals, &caught) <= 0 || caught.si_signo == SIGCHLD)
            continue;
        was_interrupted |= caught.si_signo == SIGINT;
        /* What the terminal sends, it sends to the command too. */
        if (caught.si_code != SI_KERNEL)
            sigqueue(supervisor, caught.si_signo, (union sigval){0});
    }
    reclaim_terminal();
    return ar_session_end_like(ar_judge_conclude(ar_session_exit_status(status)), was_interrupted);
}
