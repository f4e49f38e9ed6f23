/*
 * Stopping and killing all processes of a host: those with a thread in its namespaces, and their
 * descendants. A sandbox may have left them all, and a program that cannot be read hides them.
 */
#pragma once

#include <sys/types.h>

#include "cluster/host.h"

/* Zero-initialise it. */
struct ar_pids {
    pid_t *at;
    size_t count;
};

/* Returns once none can run, nor start another. Adds those that were running to `stopped`. */
void ar_tasks_stop(const struct ar_namespaces *host, struct ar_pids *stopped);

/* Lets them go on, and empties the list. */
void ar_tasks_continue(struct ar_pids *stopped);

/* Returns once they have closed their files. `reap` is called meanwhile. */
void ar_tasks_kill(const struct ar_namespaces *host, void (*reap)(void));

void ar_pids_clear(struct ar_pids *pids);
