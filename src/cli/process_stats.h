/* Asks processes for their QPs and counters, for `anyrdma stat` and `anyrdma top`. */
#pragma once

#include <jansson.h>

#include "cli/processes.h"

/* {"time_ns": N, "processes": [...]}, with an entry for each open device of one process or, if
 * `only` is 0, of all of this user's. */
json_t *ar_process_stats_collect(pid_t only);
