#include "cluster/tasks.h"

#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/maps.h"
#include "base/sys.h"
#include "cli/cli.h"

/* For a process that is held in the kernel, or by a debugger outside its host. */
#define PATIENCE_NS (10 * AR_SECOND)

void ar_pids_clear(struct ar_pids *pids)
{
    free(pids->at);
    *pids = (struct ar_pids){0};
}

static bool has(const struct ar_pids *pids, pid_t pid)
{
    for (size_t i = 0; i < pids->count; i++)
        if (pids->at[i] == pid)
            return true;
    return false;
}

static void add(struct ar_pids *pids, pid_t pid)
{
    if (has(pids, pid))
        return;
    if (!(pids->at = reallocarray(pids->at, pids->count + 1, sizeof(pid))))
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    pids->at[pids->count++] = pid;
}

static bool shares(const char *task, const char *kind, int namespace_fd)
{
    char *path = ar_cli_format("%s/ns/%s", task, kind);
    struct stat theirs;
    struct stat ours;
    const bool is_same =
        stat(path, &theirs) == 0 && fstat(namespace_fd, &ours) == 0 && theirs.st_ino == ours.st_ino;

    free(path);
    return is_same;
}

static bool is_on(const struct ar_namespaces *host, const char *task, pid_t pid)
{
    if (shares(task, "uts", host->fds[AR_NS_UTS]) || shares(task, "net", host->fds[AR_NS_NETWORK]))
        return true;

    char path[32];
    bool has_ancestor = false;
    while (!has_ancestor && (pid = ar_parent_of(pid)) > 1) {
        snprintf(path, sizeof(path), "/proc/%d", pid);
        has_ancestor = shares(path, "uts", host->fds[AR_NS_UTS]);
    }
    return has_ancestor;
}

static char state_of(const char *task, pid_t pid)
{
    return ar_thread_state(pid, (pid_t)strtol(basename(task), NULL, 10));
}

/*
 * Signals each process with a thread on the host whose state is not one of `spared`, and lists it.
 * Returns whether such a thread may yet run a program's code.
 */
static bool signal_host(const struct ar_namespaces *host, int signal, const char *spared,
                        struct ar_pids *signalled)
{
    struct ar_pids found = {0};
    struct ar_pids running = {0};
    glob_t tasks;

    if (glob("/proc/[0-9]*/task/[0-9]*", GLOB_NOSORT, NULL, &tasks))
        ar_cli_fail(EXIT_FAILURE, "the cluster cannot list its processes");
    for (char **task = tasks.gl_pathv; *task; task++) {
        const pid_t pid = (pid_t)strtol(*task + strlen("/proc/"), NULL, 10);
        const char state = is_on(host, *task, pid) ? state_of(*task, pid) : 'X';

        if (strchr(spared, state))
            continue;
        add(&found, pid);
        /* The parent of a vfork stays in D for as long as its child is stopped. */
        if (state != 'D' && state != 't')
            add(&running, pid);
    }
    globfree(&tasks);
    /* Only now, since the death of a parent takes its children's ancestry. */
    for (size_t i = 0; i < found.count; i++) {
        /* A shell must not see its job stop, so that waits for a later round. */
        if (signal == SIGSTOP && has(&running, ar_parent_of(found.at[i])))
            continue;
        kill(found.at[i], signal);
        add(signalled, found.at[i]);
    }

    const bool may_run = running.count;
    ar_pids_clear(&found);
    ar_pids_clear(&running);
    return may_run;
}

/* A debugger on another host may leave it a zombie for long. */
static bool has_ended(pid_t pid)
{
    char pattern[32];
    bool is_over = true;
    glob_t tasks;

    snprintf(pattern, sizeof(pattern), "/proc/%d/task/*", pid);
    if (glob(pattern, GLOB_NOSORT, NULL, &tasks))
        return true;
    for (char **task = tasks.gl_pathv; *task; task++)
        is_over &= strchr("ZX", state_of(*task, pid)) != NULL;
    globfree(&tasks);
    return is_over;
}

/* Two quiet rounds, since a child may have been born behind the first one's back. */
void ar_tasks_stop(const struct ar_namespaces *host, struct ar_pids *stopped)
{
    const uint64_t deadline_ns = ar_now_ns() + PATIENCE_NS;

    for (int quiet = 0; quiet < 2 && ar_now_ns() < deadline_ns; ar_sys_sleep(100 * AR_US))
        quiet = signal_host(host, SIGSTOP, "TZX", stopped) ? 0 : quiet + 1;
}

void ar_tasks_continue(struct ar_pids *stopped)
{
    /* Children first, so that a parent does not find them stopped. */
    for (size_t i = stopped->count; i--;)
        kill(stopped->at[i], SIGCONT);
    ar_pids_clear(stopped);
}

void ar_tasks_kill(const struct ar_namespaces *host, void (*reap)(void))
{
    const uint64_t deadline_ns = ar_now_ns() + PATIENCE_NS;
    struct ar_pids killed = {0};

    for (size_t gone = 0; ar_now_ns() < deadline_ns; ar_sys_sleep(100 * AR_US)) {
        signal_host(host, SIGKILL, "ZX", &killed);
        while (gone < killed.count && has_ended(killed.at[gone]))
            gone++;
        reap();
        if (gone == killed.count)
            break;
    }
    ar_pids_clear(&killed);
}
