/*
 * Which way large requests take to private memory when both processes have a core. The ring copies
 * twice and moves each line between caches; a split system call pins pages. Which is faster depends
 * on the CPU, on whether the receiver reads the data, and in a virtual machine on where its cores
 * happen to run, which changes by the second. So now and then the other way gets a short trial.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct ar_bulk_way {
    uint64_t since_ns; /* when this window of time began */
    uint64_t bytes;    /* completed by then */
    uint64_t trial_ns; /* when the last trial ended */
    /* In bytes per microsecond. */
    uint32_t last_rate;
    uint32_t rate; /* the better of the last two windows, since one may be an outlier */
    uint32_t other_rate;
    uint8_t phase;
    bool ring;
};

/* Call for each large request. `completed_bytes` is the requester's running total. */
bool ar_bulk_prefers_ring(struct ar_bulk_way *way, uint64_t completed_bytes, uint64_t now_ns);
