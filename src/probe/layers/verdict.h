/* The end of a process: its last reports, and what they do to its exit status. */
#pragma once

#include <stdbool.h>

/*
 * Returns the status to end with. `is_orderly` is false in _exit(), where a signal handler or a
 * child of vfork may be the caller.
 */
int ar_verdict_give(int status, bool is_orderly);

/* Whether it may have anything to do. */
bool ar_verdict_is_due(void);
