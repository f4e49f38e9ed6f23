#include "cluster/session.h"

#include <argz.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/inherited_fd.h"
#include "base/socket.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "cli/run.h"

static struct {
    sigset_t blocked;
    struct sigaction on_child;
    struct rlimit files;
    char *folder;
} original;

sigset_t ar_session_take_over_process(void)
{
    static const int taken[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t signals;

    if (!(original.folder = getcwd(NULL, 0)))
        ar_cli_fail(EXIT_FAILURE, "cannot tell the working folder: %m");
    sigemptyset(&signals);
    for (size_t i = 0; i < ar_countof(taken); i++)
        sigaddset(&signals, taken[i]);
    sigprocmask(SIG_BLOCK, &signals, &original.blocked);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &original.on_child);
    getrlimit(RLIMIT_NOFILE, &original.files);
    ar_cli_raise_file_limit();
    return signals;
}

int ar_session_exit_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

bool ar_session_ignores(int signal)
{
    struct sigaction action;

    return sigaction(signal, NULL, &action) != 0 || action.sa_handler == SIG_IGN;
}

void ar_session_suffer(int signal)
{
    sigset_t one;

    sigemptyset(&one);
    sigaddset(&one, signal);
    raise(signal);
    pthread_sigmask(SIG_UNBLOCK, &one, NULL);
    pthread_sigmask(SIG_BLOCK, &one, NULL);
}

int ar_session_end_like(int status, bool was_interrupted)
{
    if (was_interrupted && status == 128 + SIGINT)
        ar_session_suffer(SIGINT);
    return status;
}

static _Noreturn void become(char **command, const char *folder)
{
    char name[HOST_NAME_MAX + 1] = "";

    gethostname(name, sizeof(name) - 1);
    if (getenv("HOSTNAME"))
        setenv("HOSTNAME", name, 1);
    if (chdir(folder))
        ar_cli_fail(AR_EXIT_CANNOT_RUN, "cannot enter %s on %s: %m", folder, name);
    setrlimit(RLIMIT_NOFILE, &original.files);
    sigaction(SIGCHLD, &original.on_child, NULL);
    sigprocmask(SIG_SETMASK, &original.blocked, NULL);
    ar_cli_become_program(command);
}

void ar_session_run_main(char **command)
{
    become(command, original.folder);
}

/* As sshd: a shell, in the home folder. */
static _Noreturn void log_in(char *line)
{
    const char *home = getenv("HOME");
    const char *folder = home && access(home, X_OK) == 0 ? home : original.folder;
    char *shell = getenv("SHELL");

    setenv("PWD", folder, 1);
    become((char *[]){shell && *shell ? shell : "/bin/sh", line ? "-c" : NULL, line, NULL}, folder);
}

static _Noreturn void start(const struct ar_cluster_request *request, int file)
{
    const size_t size = (size_t)lseek(file, 0, SEEK_END);
    char *text = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    const size_t count = text == MAP_FAILED || text[size - 1] ? 0 : argz_count(text, size);
    char **strings = calloc(count + 1, sizeof(*strings));

    if (count <= request->word_count || !strings)
        ar_cli_fail(AR_EXIT_LOST, "cannot read the command");
    argz_extract(text, size, strings);

    /* Move the words down over the folder, which leaves room for their end. */
    const char *folder = strings[0];
    memmove(strings, strings + 1, request->word_count * sizeof(*strings));
    strings[request->word_count] = NULL;
    setsid();
    if (request->has_terminal)
        ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    if (request->verb == AR_CLUSTER_LOGIN)
        log_in(*strings);
    environ = strings + 1 + request->word_count;
    umask(request->umask);
    become(strings, folder);
}

/* The supervisor's would keep other callers from seeing their sessions end. */
static void keep_only(int *socket, int *file)
{
    const int low = STDERR_FILENO + 1;
    const int moved[] = {fcntl(*socket, F_DUPFD, low + 2), fcntl(*file, F_DUPFD, low + 2)};

    *socket = dup3(moved[0], low, O_CLOEXEC);
    *file = dup3(moved[1], low + 1, O_CLOEXEC);

    int first = low + 2;
    for (int kept; (kept = ar_inherited_fd_find((unsigned int)first, UINT_MAX)) >= 0; first++)
        while (first < kept)
            close(first++);
    closefrom(first);
}

static bool take_standard_descriptors(int socket)
{
    int fds[AR_MAX_ATTACHED];
    int number;

    for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++) {
        if (ar_socket_receive(socket, &number, sizeof(number), fds) <= 0 ||
            dup2(fds[0], standard) < 0)
            return false;
        close(fds[0]);
    }
    return true;
}

/* To its process group, which it may not have made yet. */
static void pass_on(pid_t command, int signal)
{
    if (signal && kill(-command, signal))
        kill(command, signal);
}

/* Returns whether the command has ended. */
static bool reap(pid_t command, int *status)
{
    pid_t pid;

    while ((pid = waitpid(-1, status, WNOHANG | __WALL)) > 0 && pid != command)
        continue;
    return pid == command;
}

void ar_session_serve(int socket, const struct ar_cluster_request *request, int file)
{
    struct signalfd_siginfo caught;
    sigset_t children;
    int status;

    keep_only(&socket, &file);
    setsid(); /* out of the reach of Ctrl-Z, which it must pass on */
    /* So that all that the command starts descends from a process on the host. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);

    struct pollfd waits[] = {{signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK), POLLIN, 0},
                             {socket, POLLIN, 0}};
    const pid_t command = waits[0].fd >= 0 && take_standard_descriptors(socket) ? fork() : -1;
    if (command < 0) {
        struct ar_cluster_reply reply = {.status = AR_EXIT_LOST};

        snprintf(reply.problem, sizeof(reply.problem), "cannot start the command: %m");
        ar_socket_send(socket, &reply, sizeof(reply), NULL);
        _exit(EXIT_FAILURE);
    }
    if (!command)
        start(request, file);
    /* A reader of its output must see the end when the command closes that. */
    for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++)
        close(standard);
    while (!reap(command, &status)) {
        int signal;

        poll(waits, ar_countof(waits), -1);
        ar_sys_read(waits[0].fd, &caught, sizeof(caught));
        if (!waits[1].revents)
            continue;
        if (read(socket, &signal, sizeof(signal)) != sizeof(signal)) {
            /* sshd lets a command run on. One that has a terminal is hung up by that. */
            signal = request->verb == AR_CLUSTER_EXEC ? SIGKILL : 0;
            waits[1].fd = -1;
        }
        pass_on(command, signal);
    }
    ar_socket_send(socket, &(struct ar_cluster_reply){.status = ar_session_exit_status(status)},
                   sizeof(struct ar_cluster_reply), NULL);
    close(socket);
    while (waitpid(-1, NULL, __WALL) > 0 || errno == EINTR)
        continue;
    _exit(EXIT_SUCCESS);
}
