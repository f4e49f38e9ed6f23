/* What a process at rest holds, and whether that grows. */
#pragma once

#include <sys/types.h>

#include "case.h"

enum measure {
    MEASURE_DESCRIPTORS,
    MEASURE_MAPPINGS,
    MEASURE_HEAP,
    MEASURE_PRIVATE,
    MEASURE_SHARED,
    MEASURE_MEMORY_FILES,
    MEASURE_COUNT,
};

struct watched {
    const char *name;
    pid_t pid;
    const _Atomic uint64_t *heap_kib; /* where it reports own_heap_kib(), if it does */
    uint64_t first[MEASURE_COUNT];
    uint64_t last[MEASURE_COUNT];
};

/* What is allocated. Also returns the rest to the kernel. */
uint64_t own_heap_kib(void);

/* Each gives the process time to clear up. */
void take_first_footprint(struct watched *process);
void expect_no_growth(struct watched *process);
void print_footprints(const struct watched *process);
