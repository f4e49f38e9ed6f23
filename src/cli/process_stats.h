/* Asks processes for their QPs and counters, for `anyrdma stat` and `anyrdma top`. */
#pragma once

#include <jansson.h>

#include "cli/processes.h"

struct ar_stats_query {
    pid_t only; /* 0 for all of this user's */
    bool lists_regions;
    int patience_ms;
    void (*while_waiting)(void); /* may be NULL */
};

/*
 * A sample: {"time_ns": N, "processes": [...]}, with an entry for each open device, or one for a
 * process that does not answer. With `only`, its peers are there too, marked `own_is_extra`. Fields
 * that start with `own_` are for process_stats_report.h, which removes them.
 */
json_t *ar_process_stats_collect(const struct ar_stats_query *query);
