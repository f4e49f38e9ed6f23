#include "cluster/call.h"

#include <errno.h>
#include <stdlib.h>

#include "base/socket.h"
#include "base/sys.h"
#include "cli/cli.h"

struct ar_fabric ar_cluster_open_fabric(const char *folder)
{
    struct ar_fabric fabric;
    struct ar_phrase problem;

    folder = folder ?: ar_options()->fabric;
    if (!folder)
        ar_cli_fail(AR_EXIT_USAGE, "this is no cluster: run the command inside 'anyrdma cluster "
                                   "run', or name a fabric with --fabric FOLDER");
    if (ar_fabric_open(&fabric, folder, false, &problem))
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

int ar_cluster_send(const struct ar_cluster_request *request, int file)
{
    const int fd = ar_socket_connect(AR_CLUSTER_SOCKET, true);

    if (fd < 0 || !ar_socket_send(fd, request, sizeof(*request), (const int[]){file, -1}))
        ar_cli_fail(AR_EXIT_LOST, "cannot reach the cluster's supervisor: %m");
    return fd;
}

bool ar_cluster_receive(int fd, struct ar_cluster_reply *reply)
{
    ssize_t size;

    /* A reply that left messages of ours unread comes after a reset. */
    while ((size = read(fd, reply, sizeof(*reply))) < 0 && (errno == EINTR || errno == ECONNRESET))
        continue;
    ar_sys_close(fd);
    return size == sizeof(*reply);
}

void ar_cluster_call(enum ar_cluster_verb verb, uint8_t host)
{
    struct ar_cluster_reply reply;

    if (!ar_cluster_receive(ar_cluster_send(&(struct ar_cluster_request){verb, .host = host}, -1),
                            &reply))
        ar_cli_fail(EXIT_FAILURE, "the cluster's supervisor did not answer");
    if (*reply.problem)
        ar_cli_fail(reply.status, "%s", reply.problem);
}
