#include "cluster/call.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "base/socket.h"
#include "base/sys.h"
#include "cli/cli.h"

struct ar_fabric ar_cluster_open_fabric(const char *folder)
{
    struct ar_fabric fabric;
    struct ar_phrase problem;

    folder = folder ?: ar_options()->fabric;
    if (!folder && access(AR_CLUSTER_FOLDER, F_OK))
        ar_cli_fail(AR_EXIT_USAGE, "this is no cluster: run the command inside 'anyrdma cluster "
                                   "run', or name a fabric with --fabric FOLDER");
    if (ar_fabric_open(&fabric, folder ?: AR_CLUSTER_FOLDER, false, &problem))
        ar_cli_fail(EXIT_FAILURE, "%s", problem.text);
    return fabric;
}

struct ar_fabric ar_cluster_open(const char *command)
{
    struct ar_phrase problem;

    if (access(AR_CLUSTER_FOLDER, F_OK))
        ar_cli_fail(AR_EXIT_USAGE, "'%s' works only inside 'anyrdma cluster run'", command);

    struct ar_fabric fabric = ar_cluster_open_fabric(AR_CLUSTER_FOLDER);
    if (ar_fabric_join(&fabric, &problem))
        ar_cli_fail(EXIT_FAILURE, "%s", problem.text);
    return fabric;
}

static int send_request(const struct ar_cluster_request *request, int file)
{
    const int fd = ar_socket_connect(AR_CLUSTER_SOCKET, true);

    if (fd < 0 || !ar_socket_send(fd, request, sizeof(*request), (const int[]){file, -1}))
        ar_cli_fail(AR_EXIT_LOST, "cannot reach the cluster's supervisor: %m");
    return fd;
}

/* False if none comes. */
static bool receive_reply(int fd, struct ar_cluster_reply *reply)
{
    ssize_t size;

    /* A reply that left messages of ours unread comes after a reset. */
    while ((size = read(fd, reply, sizeof(*reply))) < 0 && (errno == EINTR || errno == ECONNRESET))
        continue;
    ar_sys_close(fd);
    if (size == sizeof(*reply) && *reply->problem)
        ar_cli_fail(reply->status, "%s", reply->problem);
    return size == sizeof(*reply);
}

void ar_cluster_call(enum ar_cluster_verb verb, uint8_t host)
{
    struct ar_cluster_reply reply;

    if (!receive_reply(send_request(&(struct ar_cluster_request){verb, .host = host}, -1), &reply))
        ar_cli_fail(EXIT_FAILURE, "the cluster's supervisor did not answer");
}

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
static int catch_signals(void)
{
    static const int passed[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    struct sigaction action;
    sigset_t signals;

    sigemptyset(&signals);
    for (size_t i = 0; i < ar_countof(passed); i++)
        if (sigaction(passed[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&signals, passed[i]);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

int ar_cluster_call_command(const char *host_name, struct ar_cluster_request request, char **words)
{
    const int file = describe_command(&request, words);
    const int signals = request.verb == AR_CLUSTER_EXEC ? catch_signals() : -1;
    const int fd = send_request(&request, file);
    struct pollfd waits[] = {{fd, POLLIN, 0}, {signals, POLLIN, 0}};
    struct signalfd_siginfo caught;
    struct ar_cluster_reply reply;

    close(file);
    for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++)
        ar_socket_send(fd, &standard, sizeof(standard), (const int[]){standard, -1});
    while (poll(waits, ar_countof(waits), -1) < 0 || !waits[0].revents)
        if (waits[1].revents && read(signals, &caught, sizeof(caught)) == sizeof(caught))
            ar_socket_send(fd, &(int){(int)caught.ssi_signo}, sizeof(int), NULL);
    if (!receive_reply(fd, &reply))
        ar_cli_fail(AR_EXIT_LOST, "%s has crashed, or the command's session there was killed",
                    host_name);
    return reply.status;
}
