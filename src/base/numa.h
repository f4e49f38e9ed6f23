/* Places memory on a NUMA node. It needs no library, so that the kit can use it too. */
#pragma once

#include <limits.h>
#include <linux/mempolicy.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#define AR_MAX_NUMA_NODES 1024

/* Untouched pages will come from `node`: always if `strict`, else while it has any. As mbind(2). */
static inline long ar_numa_bind(void *memory, size_t size, int node, bool strict)
{
    unsigned long nodes[AR_MAX_NUMA_NODES / LONG_BIT] = {0};

    if (node < AR_MAX_NUMA_NODES)
        nodes[node / LONG_BIT] = 1UL << (node % LONG_BIT);
    return syscall(SYS_mbind, memory, size, strict ? MPOL_BIND : MPOL_PREFERRED, nodes,
                   AR_MAX_NUMA_NODES + 1UL, 0);
}
