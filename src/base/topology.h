/* Which CPUs and memory lie near a network interface or an adapter. hwloc tells, and is loaded only
 * for this. */
#pragma once

#include <sched.h>

#include "base/compiler.h"

struct ar_topology {
    cpu_set_t allowed;  /* to this process */
    cpu_set_t local;    /* to the interface; empty if it is no nearer to some than to others */
    cpu_set_t siblings; /* the hardware threads that are not the first allowed one of their core */
    int node;           /* the interface's, or -1 */
    int16_t node_of[CPU_SETSIZE]; /* -1 on a machine with one node */
    char remark[112];             /* where the interface is, or why that is not known */
};

/* `interface` may be empty, or name a verbs device. Without hwloc it knows only what is allowed. */
void ar_topology_read(const char *interface, struct ar_topology *topology);
