#include "cli/processes.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/socket.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "cli/stopped.h"
#include "core/host/bus_protocol.h"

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

static bool is_foreign(struct ucred credentials)
{
    return credentials.uid != geteuid() && !fabric.state;
}

int ar_process_connect(const struct ar_target_process *process)
{
    const int fd = ar_socket_connect(process->socket_name, false);

    if (fd < 0 || !is_foreign(ar_socket_peer(fd)))
        return fd;
    ar_sys_close(fd);
    errno = EACCES;
    return -1;
}

/*
 * The kernel tells the pid, even if the process is stopped. But the connection then stays in its
 * backlog, which `top` would fill in time, so a process that we know to be stopped is left alone.
 */
static void identify(struct ar_target_process *process)
{
    static struct ucred owners[AR_BLOCK_COUNT];
    struct ucred *owner = &owners[process->block];

    if (!ar_process_is_stopped(owner->pid)) {
        const int fd = ar_socket_connect(process->socket_name, false);

        *owner = fd < 0 ? (struct ucred){.uid = geteuid()} : ar_socket_peer(fd);
        ar_sys_close(fd);
    }
    process->pid = owner->pid;
    process->is_foreign = is_foreign(*owner);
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
        if (!name || !strstr(line, " 00010000 "))
            continue;

        struct ar_target_process *process = add(processes, &count);
        sscanf(name, " @%63s", process->socket_name);
        process->block =
            strtoul(name + strlen(" @" AR_SOCKET_PREFIX AR_BUS_SOCKET), NULL, 10) % AR_BLOCK_COUNT;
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
        process->block = block;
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
        identify(&(*processes)[i]);
    if (count)
        qsort(*processes, count, sizeof(**processes), compare);
    return count;
}

void ar_process_require(pid_t pid)
{
    struct ar_target_process *processes;
    const size_t count = ar_processes_find(&processes);
    size_t i = 0;

    while (i < count && processes[i].pid != pid)
        i++;
    if (i == count)
        ar_cli_fail(EXIT_FAILURE, "no process %d has the device open in this %s", pid,
                    fabric.state ? "fabric" : "network namespace");
    if (processes[i].is_foreign)
        ar_cli_fail(EXIT_FAILURE, "process %d: it belongs to another user", pid);
    free(processes);
}
