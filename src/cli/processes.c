#include "cli/processes.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "cli/cli.h"
#include "probe/control.h"

enum {
    PATIENCE_SECONDS = 3
};

static int compare(const void *a, const void *b)
{
    const struct ar_process *first = a;
    const struct ar_process *second = b;

    return first->pid != second->pid ? (first->pid > second->pid) - (first->pid < second->pid)
                                     : strcmp(first->socket_name, second->socket_name);
}

size_t ar_processes_find(struct ar_process **processes)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    char line[512];
    size_t count = 0;

    if (!sockets)
        ar_cli_fail(EXIT_FAILURE, "cannot read /proc/net/unix: %m");
    *processes = NULL;
    while (fgets(line, sizeof(line), sockets)) {
        const char *name = strstr(line, " @" AR_CONTROL_PREFIX);

        /* These flags mark a listener: its connections bear the same name. */
        if (!name || !strstr(line, " 00010000 "))
            continue;
        struct ar_process *grown = reallocarray(*processes, count + 1, sizeof(*grown));
        if (!grown)
            ar_cli_fail(EXIT_FAILURE, "out of memory");
        *processes = grown;
        name += 2;
        grown[count].pid = (pid_t)strtol(name + strlen(AR_CONTROL_PREFIX), NULL, 10);
        snprintf(grown[count].socket_name, sizeof(grown->socket_name), "%.*s",
                 (int)strcspn(name, "\n"), name);
        count++;
    }
    fclose(sockets);
    if (count)
        qsort(*processes, count, sizeof(**processes), compare);
    return count;
}

pid_t ar_process_parse_id(const char *word)
{
    char *end;
    const long pid = strtol(word, &end, 10);

    if (*end || pid <= 0 || pid > INT_MAX)
        ar_cli_fail(AR_EXIT_USAGE, "'%s' is not a process id", word);
    return (pid_t)pid;
}

/* The name of a process's socket has the id that it sees itself. */
static pid_t innermost_id(pid_t pid)
{
    char *path = ar_cli_format("/proc/%d/status", pid);
    FILE *status = fopen(path, "re");
    char line[256];

    free(path);
    while (status && fgets(line, sizeof(line), status))
        if (strncmp(line, "NSpid:\t", 7) == 0)
            pid = (pid_t)strtol(strrchr(line, '\t'), NULL, 10);
    if (status)
        fclose(status);
    return pid;
}

static int connect_to(int fd, struct ar_process *process)
{
    const struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const size_t length = strlen(process->socket_name);
    struct ucred credentials;
    socklen_t size = sizeof(credentials);

    memcpy(address.sun_path + 1, process->socket_name, length);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) ||
        connect(fd, (const struct sockaddr *)&address,
                offsetof(struct sockaddr_un, sun_path) + 1 + length) ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size))
        return errno;
    if (credentials.pid)
        process->pid = credentials.pid;
    return credentials.uid == geteuid() ? 0 : EACCES;
}

struct ar_process ar_process_get(pid_t pid)
{
    const pid_t own_id = innermost_id(pid);
    struct ar_process *processes;
    const size_t count = ar_processes_find(&processes);

    for (size_t i = 0; i < count; i++) {
        struct ar_process found = processes[i];

        if (found.pid != own_id)
            continue;
        const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
        connect_to(fd, &found);
        close(fd);
        if (found.pid == pid) {
            free(processes);
            return found;
        }
    }
    ar_cli_fail(EXIT_FAILURE, "no process %d has the device open in this network namespace", pid);
}

static int exchange(int fd, const char *request, struct ar_process_reply *reply)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } attached = {.bytes = {0}};
    struct iovec part = {reply->text, sizeof(reply->text) - 1};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = attached.bytes,
                             .msg_controllen = sizeof(attached.bytes)};

    /* With a time-out set, being stopped and continued interrupts a call (signal(7)). */
    if (send(fd, request, strlen(request), MSG_NOSIGNAL) < 0 ||
        TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_CMSG_CLOEXEC)) < 0)
        return errno;
    reply->was_read = true; /* or the connection would have been reset */
    if (message.msg_controllen && attached.header.cmsg_type == SCM_RIGHTS)
        memcpy(&reply->fd, attached.bytes + CMSG_LEN(0), sizeof(reply->fd));
    if (!reply->text[0])
        return ESRCH;
    return strcmp(reply->text, AR_CONTROL_OK) == 0 ? 0 : EPROTO;
}

struct ar_process_reply ar_process_ask(struct ar_process *process, const char *request)
{
    const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    struct ar_process_reply reply = {.error = connect_to(fd, process), .fd = -1};

    if (!reply.error)
        reply.error = exchange(fd, request, &reply);
    close(fd);
    if (reply.error == EAGAIN) {
        reply.error = ETIMEDOUT;
        snprintf(reply.text, sizeof(reply.text), "it does not answer; is it stopped?");
    } else if (reply.error && reply.error != EPROTO) {
        if (reply.error == ECONNREFUSED || reply.error == ECONNRESET || reply.error == EPIPE)
            reply.error = ESRCH;
        snprintf(reply.text, sizeof(reply.text), "%s",
                 reply.error == EACCES ? "it belongs to another user" : strerror(reply.error));
    }
    return reply;
}
