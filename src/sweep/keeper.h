/*
 * The keeper of one run: a process that starts the command, inherits its orphans, and at last kills
 * all that is left of it. It does that even if the sweep is killed.
 */
#pragma once

#include <sys/types.h>

struct ar_keeper {
    pid_t pid;
    int output_fd; /* what the run prints; does not block */
    int status_fd; /* gives an int, the command's status from wait, once that has ended */
};

struct ar_keeper ar_keeper_start(char **command);

/* Returns when no process of the run is left. The descriptors stay open. */
void ar_keeper_end(const struct ar_keeper *keeper);
