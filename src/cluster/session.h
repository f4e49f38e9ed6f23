/* Starting commands on a host. */
#pragma once

#include <signal.h>

#include "cluster/protocol.h"

/*
 * Blocks the signals that are passed on, and SIGCHLD, and returns them. Raises the limit on
 * descriptors. Commands get all of that back as it was, and start in today's working folder.
 */
sigset_t ar_session_take_over_process(void);

/* As a shell gives it. */
int ar_session_exit_status(int wait_status);

/* As under nohup. */
bool ar_session_ignores(int signal);

/* Does what the signal would have done, had it not been blocked. */
void ar_session_suffer(int signal);

/* Returns `status`. But a shell stops its script at Ctrl-C only if we die of that, as the command
 * has. */
int ar_session_end_like(int status, bool was_interrupted);

/* These two are for a child of the supervisor that is on the host. */

/* Becomes the cluster's own command. */
_Noreturn void ar_session_run_main(char **command);
/* Runs the command of a request, whose strings are in `file`, and replies when it has ended. */
_Noreturn void ar_session_serve(int socket, const struct ar_cluster_request *request, int file);
