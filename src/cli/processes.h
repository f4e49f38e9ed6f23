/* Finding the processes that have the device open, and asking them things
 * (probe/control_protocol.h). */
#pragma once

#include <sys/types.h>

#include "core/host/fabric.h"

#define AR_FABRIC_OPTION(settings)                                           \
    {                                                                        \
        "fabric", &ar_path_type, offsetof(settings, fabric), "FOLDER",       \
            .help = "The fabric of 'anyrdma run --fabric', from outside it." \
    }

struct ar_target_process {
    pid_t pid; /* 0 if it is in a PID namespace that we cannot see */
    char socket_name[108];
    struct ar_host_name host; /* empty outside a fabric */
};

/* From now on, look in this fabric in place of the one that ANYRDMA_FABRIC names. Takes NULL. */
void ar_processes_use_fabric(const char *folder);

/* Those in the fabric, or else in this network namespace, by host and pid. To be freed. */
size_t ar_processes_find(struct ar_target_process **processes);

/* Exits unless the word is a process id. */
pid_t ar_process_parse_id(const char *word);

struct ar_process_reply {
    int error; /* ESRCH if it is gone, EACCES if another user's, ETIMEDOUT, or EPROTO if it refused
                */
    int fd;    /* -1 unless one was attached */
    bool was_read; /* the process took the request, whether or not it lived to answer */
    char text[1024];
};

struct ar_process_reply ar_process_ask(struct ar_target_process *process, const char *request);

/* The process with this id. Exits if it does not have the device open. */
struct ar_target_process ar_process_get(pid_t pid);
