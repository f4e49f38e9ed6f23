/* Which CPUs threads run on: the policy for the proxy's threads and for the progress thread. */
#pragma once

#include <pthread.h>

#include "base/topology.h"

#define AR_AFFINITY_FORMS "off|auto|shared|shared:CPUS|CPUS|CPU+"

enum ar_affinity_mode {
    AR_AFFINITY_OFF,
    AR_AFFINITY_OWN,    /* a CPU for each thread, as far as they go */
    AR_AFFINITY_SHARED, /* every thread on all of them */
};

struct ar_affinity {
    enum ar_affinity_mode mode;
    bool is_base;   /* `cpus` runs from one CPU to the last */
    cpu_set_t cpus; /* empty for those near the interface */
};

struct ar_place {
    cpu_set_t cpus;
    int node; /* for the thread's memory, or -1 */
    char reason[224];
};

/* Such as "0-3,8-11". For messages: it lasts to the end of the statement. */
struct ar_cpus_text {
    char text[CPU_SETSIZE * 4];
};
struct ar_cpus_text ar_cpus_text(const cpu_set_t *cpus);

bool ar_affinity_parse(const char *text, struct ar_affinity *affinity);
bool ar_affinity_is_valid(const char *text);

/*
 * Places `count` threads, of which the first is the busiest. Where any of several CPUs would do,
 * `turn` picks. False, and explained, if the process may use none of the CPUs that were asked for.
 */
bool ar_placement_plan(const struct ar_affinity *affinity, const struct ar_topology *topology,
                       uint32_t turn, struct ar_place *places, size_t count);

/* Moves the thread, and logs where and why. */
void ar_place_thread(pthread_t thread, const char *name, const struct ar_place *place);
