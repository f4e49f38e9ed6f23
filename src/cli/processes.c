#include "cli/processes.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/socket.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "core/host/bus_protocol.h"
#include "probe/control_protocol.h"
#include "probe/fault_spec.h"

enum {
    PATIENCE_SECONDS = 3
};

static struct ar_fabric fabric;

void ar_processes_use_fabric(const char *folder)
{
    struct ar_phrase problem;

    if (folder && ar_fabric_open(&fabric, folder, false, &problem))
        ar_cli_fail(EXIT_FAILURE, "%s", problem.text);
}

pid_t ar_process_parse_id(const char *word)
{
    char *end;
    const long pid = strtol(word, &end, 10);

    if (*end || pid <= 0 || pid > INT_MAX)
        ar_cli_fail(AR_EXIT_USAGE, "'%s' is not a process id", word);
    return (pid_t)pid;
}

static int compare(const void *a, const void *b)
{
    const struct ar_target_process *first = a;
    const struct ar_target_process *second = b;
    const int by_host = strverscmp(first->host.text, second->host.text);

    if (by_host)
        return by_host;
    return first->pid != second->pid ? (first->pid > second->pid) - (first->pid < second->pid)
                                     : strcmp(first->socket_name, second->socket_name);
}

/* Sets the pid, which the kernel tells even if the process is stopped. -1 and errno on failure. */
static int connect_to(struct ar_target_process *process)
{
    const int fd = ar_socket_connect(process->socket_name, false);

    if (fd < 0)
        return -1;

    const struct ucred credentials = ar_socket_peer(fd);
    process->pid = credentials.pid;
    if (credentials.uid == geteuid() || fabric.state)
        return fd;
    ar_sys_close(fd);
    errno = EACCES;
    return -1;
}

static struct ar_target_process *add(struct ar_target_process **processes, size_t *count)
{
    if (!(*processes = reallocarray(*processes, ++*count, sizeof(**processes))))
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    (*processes)[*count - 1] = (struct ar_target_process){0};
    return &(*processes)[*count - 1];
}

static size_t list_host(struct ar_target_process **processes)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    char line[512];
    size_t count = 0;

    if (!sockets)
        ar_cli_fail(EXIT_FAILURE, "cannot read /proc/net/unix: %m");
    while (fgets(line, sizeof(line), sockets)) {
        const char *name = strstr(line, " @" AR_SOCKET_PREFIX AR_BUS_SOCKET);

        /* These flags mark a listener: its connections bear the same name. */
        if (name && strstr(line, " 00010000 "))
            sscanf(name, " @%63s", add(processes, &count)->socket_name);
    }
    fclose(sockets);
    return count;
}

static size_t list_fabric(struct ar_target_process **processes)
{
    size_t count = 0;

    for (uint32_t block = 0; block < AR_BLOCK_COUNT; block++) {
        const uint16_t lid = fabric.state->block_lids[block];

        if (!lid || !ar_fabric_block_is_taken(&fabric, block))
            continue;

        struct ar_target_process *process = add(processes, &count);
        memcpy(process->socket_name, ar_fabric_block_path(&fabric, block).text,
               sizeof(process->socket_name));
        process->host = ar_fabric_host_name(fabric.state, ar_lid_host(lid));
    }
    return count;
}

size_t ar_processes_find(struct ar_target_process **processes)
{
    if (!fabric.state)
        ar_processes_use_fabric(ar_options()->fabric);
    *processes = NULL;

    const size_t count = fabric.state ? list_fabric(processes) : list_host(processes);
    /* Only now, since each connection changes that file. */
    for (size_t i = 0; i < count; i++)
        ar_sys_close(connect_to(&(*processes)[i]));
    if (count)
        qsort(*processes, count, sizeof(**processes), compare);
    return count;
}

/* A process may have further blocks of QP numbers, and takes no requests there. */
static bool takes_requests(struct ar_target_process *process)
{
    const struct ar_process_reply reply = ar_process_ask(process, AR_CONTROL_STAT);

    ar_sys_close(reply.fd);
    return reply.error != ESRCH;
}

struct ar_target_process ar_process_get(pid_t pid)
{
    struct ar_target_process *processes;
    struct ar_target_process found = {0};

    for (size_t i = ar_processes_find(&processes); i--;)
        if (processes[i].pid == pid && (!found.pid || takes_requests(&processes[i])))
            found = processes[i];
    free(processes);
    if (!found.pid)
        ar_cli_fail(EXIT_FAILURE, "no process %d has the device open in this %s", pid,
                    fabric.state ? "fabric" : "network namespace");
    return found;
}

static int exchange(int fd, const char *request, struct ar_process_reply *reply)
{
    struct {
        struct ar_bus_header header;
        char text[sizeof(AR_CONTROL_INJECT) + AR_MAX_FAULT_TEXT];
    } message = {.header.service = AR_BUS_CONTROL};
    int fds[AR_MAX_ATTACHED];

    snprintf(message.text, sizeof(message.text), "%s", request);
    if (!ar_socket_send(fd, &message, sizeof(message.header) + strlen(message.text), NULL))
        return errno;
    if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, PATIENCE_SECONDS * 1000) == 0)
        return EAGAIN;
    const ssize_t size = ar_socket_receive(fd, &message, sizeof(message), fds);
    if (size < 0)
        return errno;
    reply->was_read = true; /* or the connection would have been reset */
    reply->fd = fds[0];
    if (size <= (ssize_t)sizeof(message.header))
        return ESRCH;
    snprintf(reply->text, sizeof(reply->text), "%.*s",
             (int)(size - (ssize_t)sizeof(message.header)), message.text);
    return strcmp(reply->text, AR_CONTROL_OK) == 0 ? 0 : EPROTO;
}

struct ar_process_reply ar_process_ask(struct ar_target_process *process, const char *request)
{
    const int fd = connect_to(process);
    struct ar_process_reply reply = {.fd = -1};

    reply.error = fd < 0 ? errno : exchange(fd, request, &reply);
    ar_sys_close(fd);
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
