/* Asks processes for their QPs and counters, for `anyrdma stat` and `anyrdma top`. */
#pragma once

#include <jansson.h>

#include "cli/processes.h"

/* {"time_ns": N, "processes": [...]}, of one process or, if `only` is NULL, of all of this user. */
json_t *ar_process_stats_collect(struct ar_target_process *only);
