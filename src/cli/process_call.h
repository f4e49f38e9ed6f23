/* One request to a process, and its reply (probe/control_protocol.h). Nothing here waits. */
#pragma once

#include "cli/processes.h"

enum {
    AR_CALL_PATIENCE_MS = 3000,
    AR_CALL_SLICE_MS = 50, /* how often a caller that waits looks whether the process has stopped */
};

enum ar_call_result {
    AR_CALL_PENDING,
    AR_CALL_DONE,
    AR_CALL_GONE, /* or the socket is that of a further block, which takes no requests */
    AR_CALL_FOREIGN,
    AR_CALL_STOPPED,
    AR_CALL_SILENT,
    AR_CALL_FAILED,
};

struct ar_process_call {
    enum ar_call_result result;
    int socket;
    int attached; /* -1 unless the reply came with a descriptor */
    pid_t pid;
    char problem[1024]; /* unless it is pending or done */
};

/* A process that is stopped is not asked. */
void ar_process_call_begin(struct ar_process_call *call, const struct ar_target_process *process,
                           const void *request, size_t size);

/*
 * Takes the reply to a pending call, if it has come. If not, gives up on a process that has
 * stopped, and on any if `is_last_look`. A process cannot reply once the caller has given up.
 */
void ar_process_call_look(struct ar_process_call *call, bool is_last_look);

void ar_process_call_end(struct ar_process_call *call);
