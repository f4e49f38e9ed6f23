#include "cluster/remote.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "base/socket.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "cluster/call.h"
#include "cluster/relay.h"
#include "cluster/session.h"

static struct ar_relay relay = {{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}, .terminal_fd = -1};

static uint32_t write_strings(int fd, char *const *strings)
{
    uint32_t count = 0;

    for (; strings[count]; count++)
        if (dprintf(fd, "%s%c", strings[count], '\0') < 0)
            ar_cli_fail(AR_EXIT_LOST, "cannot pass the command on: %m");
    return count;
}

static int describe_command(struct ar_cluster_request *request, char **words)
{
    const int fd = memfd_create("anyrdma-command", MFD_CLOEXEC);
    char *folder = request->verb == AR_CLUSTER_EXEC ? getcwd(NULL, 0) : strdup("");

    if (fd < 0 || !folder)
        ar_cli_fail(AR_EXIT_LOST, "cannot pass the command and its working folder on: %m");
    write_strings(fd, (char *[]){folder, NULL});
    request->word_count = write_strings(fd, words);
    write_strings(fd, environ);
    request->umask = umask(0);
    free(folder);
    return fd;
}

/* Those that the caller was told to ignore, as by nohup, stay ignored. */
static sigset_t choose_signals(void)
{
    static const int passed[] = {SIGHUP,  SIGINT,  SIGQUIT,  SIGTERM,
                                 SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP};
    sigset_t signals;

    sigemptyset(&signals);
    for (size_t i = 0; i < ar_countof(passed); i++)
        if (!ar_session_ignores(passed[i]))
            sigaddset(&signals, passed[i]);
    return signals;
}

static void pass_on(int socket, int signal)
{
    ar_socket_send(socket, &signal, sizeof(signal), NULL);
}

static void take_signal(const struct ar_cluster_request *request, int socket, int signal)
{
    if (signal == SIGWINCH && request->has_terminal) {
        ar_relay_resize(&relay);
    } else if (request->verb == AR_CLUSTER_LOGIN) {
        if (signal != SIGTSTP)
            ar_relay_restore_terminal(&relay);
        ar_session_suffer(signal);
    } else if (signal == SIGTSTP) {
        /* The command's process group is orphaned, and so would ignore that. */
        pass_on(socket, SIGSTOP);
        ar_session_suffer(signal);
        pass_on(socket, SIGCONT);
    } else {
        pass_on(socket, signal);
    }
}

int ar_cluster_run_remote(const char *host_name, struct ar_cluster_request request, char **words)
{
    const bool is_relayed = request.has_terminal || request.verb == AR_CLUSTER_LOGIN;
    const int file = describe_command(&request, words);
    const sigset_t signals = choose_signals();
    bool was_interrupted = false;
    struct signalfd_siginfo caught;
    struct ar_cluster_reply reply;

    sigprocmask(SIG_BLOCK, &signals, NULL);
    if (is_relayed)
        ar_relay_open(&relay, request.has_terminal);

    const int socket = ar_cluster_send(&request, file);
    struct pollfd waits[] = {{socket, POLLIN, 0}, {signalfd(-1, &signals, 0), POLLIN, 0}};
    close(file);
    for (int standard = 0; standard < AR_STANDARD_FDS; standard++)
        ar_socket_send(socket, &standard, sizeof(standard),
                       (const int[]){relay.command_fds[standard], -1});
    if (is_relayed)
        ar_relay_start(&relay);
    while (poll(waits, ar_countof(waits), -1) < 0 || !waits[0].revents) {
        if (waits[1].revents && read(waits[1].fd, &caught, sizeof(caught)) == sizeof(caught)) {
            was_interrupted |= caught.ssi_signo == SIGINT;
            take_signal(&request, socket, (int)caught.ssi_signo);
        }
    }

    const bool has_reply = ar_cluster_receive(socket, &reply);
    ar_relay_restore_terminal(&relay);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    /* As with ssh, what the command has left running may have more to say. */
    if (is_relayed)
        ar_relay_finish(&relay, has_reply && !*reply.problem && !request.has_terminal);
    if (!has_reply)
        ar_cli_fail(AR_EXIT_LOST, "%s has crashed, or the command's session there was killed",
                    host_name);
    if (*reply.problem)
        ar_cli_fail(reply.status, "%s", reply.problem);
    return ar_session_end_like(reply.status, was_interrupted);
}
