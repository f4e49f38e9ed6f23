/* Whether a process is held by a signal, a debugger or a freezer, as Linux tells it. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* False if that cannot be told, as for the pid 0. */
bool ar_process_is_stopped(pid_t pid);
