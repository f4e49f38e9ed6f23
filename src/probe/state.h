/* What the probe keeps for one device. */
#pragma once

#include "core/host/bus.h"
#include "core/setup.h"
#include "probe/checks.h"
#include "probe/faults.h"

/* device->layers: the parsed options and the verb layers. A forked child keeps these. */
struct ar_probe {
    int options_error;
    uint32_t generation;                 /* of the process that read the options */
    struct ar_fault_list initial_faults; /* in the first device's */
    struct ar_verbs_layer fault_verbs;
    struct ar_verbs_layer strict_verbs;
    struct ar_verbs_layer chaos_verbs;
};

/* device->layer_state: what a forked child starts afresh. All devices get theirs at once. */
struct ar_probe_state {
    struct ar_device *device;
    pid_t pid; /* a child of vfork shares this state */
    struct ar_bus_service control;
    struct ar_faults *faults;
    bool has_links; /* so that layers can go on; under faults->stacking */

    /* outage.c */
    _Atomic uint64_t port_up_ns; /* 0 unless the port is to come back by itself */
    bool announced_fatal;
    bool removed_ids;
    struct ar_task outage_timer;

    /* links.c */
    struct ar_link links[AR_LINK_COUNT];
    const struct ar_link *links_below[AR_LINK_COUNT];

    /* capture.c */
    bool captures;
    _Atomic uint32_t mad_psn;

    /* Of the whole process, in the first device's. */
    _Atomic uint32_t findings;
    _Atomic uint32_t shown_findings[AR_CHECK_COUNT];
    _Atomic uint32_t holding_qps; /* strict/hold.c */
    _Atomic bool is_exiting;
};

static inline struct ar_probe *ar_probe_of(const struct ar_device *device)
{
    return device->layers;
}

/* NULL in a forked child, until a device starts. */
static inline struct ar_probe_state *ar_probe_state_of(const struct ar_device *device)
{
    return device->layer_state;
}
