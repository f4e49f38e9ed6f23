/* Finding the processes that have the device open. */
#pragma once

#include <sys/types.h>

#include "core/host/fabric.h"

#define AR_FABRIC_OPTION(settings)                                           \
    {                                                                        \
        "fabric", &ar_path_type, offsetof(settings, fabric), "FOLDER",       \
            .help = "The fabric of 'anyrdma run --fabric', from outside it." \
    }

/* One of a process's sockets. It has one for each block of QP numbers of each device. */
struct ar_target_process {
    pid_t pid;       /* 0 if it is in a PID namespace that we cannot see */
    bool is_foreign; /* another user's */
    uint32_t block;
    char socket_name[108];
    struct ar_host_name host; /* empty outside a fabric */
};

/* From now on, look in this fabric in place of the one that ANYRDMA_FABRIC names. Takes NULL. */
void ar_processes_use_fabric(const char *folder);

/* Those in the fabric, or else in this network namespace, by host and pid. To be freed. */
size_t ar_processes_find(struct ar_target_process **processes);

/* Exits unless the word is a process id. */
pid_t ar_process_parse_id(const char *word);

/* A socket that does not block, or -1 and errno: EACCES if the process is another user's. */
int ar_process_connect(const struct ar_target_process *process);

/* Exits unless a process of this user with this id has the device open. */
void ar_process_require(pid_t pid);
