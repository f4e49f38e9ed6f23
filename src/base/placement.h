/* Which CPUs threads run on: the policy for the proxy's threads and for the progress thread. */
#pragma once

#include <pthread.h>

#include "base/affinity.h"
#include "base/topology.h"

struct ar_place {
    cpu_set_t cpus;
    int node; /* for the thread's memory, or -1 */
    char reason[224];
};

/*
 * Places `count` threads, of which the first is the busiest. `turn` chooses among CPUs that are
 * equally good. False, and explained, if the process may use none of the CPUs that were asked for.
 */
bool ar_placement_plan(const struct ar_affinity *affinity, const struct ar_topology *topology,
                       uint32_t turn, struct ar_place *places, size_t count);

/* Moves the thread, and logs where and why. */
void ar_place_thread(pthread_t thread, const char *name, const struct ar_place *place);
