/* The faults in force in a process, and when each strikes. Safe from any thread. */
#pragma once

#include "core/device/device.h"
#include "probe/ledger.h"

struct ar_fault {
    struct ar_fault_spec spec;
    uint64_t start_ns;
    uint64_t occasions; /* the calls, requests or packets that it has seen */
    uint64_t strikes;
    struct ar_tally *tally; /* in the run's ledger, whose judge reports it; or NULL */
    bool waits_for_start;   /* strikes once at start_ns, and counts no occasions */
};

/* Those of all of a host's devices. */
struct ar_faults {
    const struct ar_host *host;
    pthread_mutex_t lock;
    struct ar_fault at[AR_MAX_FAULTS];
    size_t count;
    _Atomic uint64_t armed_kinds;
    struct ar_task timer;
    _Atomic bool has_missed; /* a required one is gone, and never struck */

    bool wants_sightings;         /* in the clean run of a sweep */
    _Atomic uint64_t sited_kinds; /* those for which a fault names a call site */

    bool has_initial; /* those of the options; under ar_process.starting */

    /* control.c */
    pthread_mutex_t stacking;
    bool need_layers;
};

/* What a fault may strike. */
struct ar_occasion {
    const struct ar_device *device;
    uint32_t qpn;              /* 0 if it is not of one QP */
    const union ibv_gid *peer; /* NULL if it has none */
};

/* NULL without memory. */
struct ar_faults *ar_faults_create(const struct ar_host *host);

/* ar_fault_list_parse() for the host's devices. */
bool ar_faults_parse(const struct ar_host *host, const char *text, struct ar_fault_list *list);

/* Whether ar_faults_add() would take them now. If not, the list's `problem` says why. */
bool ar_faults_fit(struct ar_faults *faults, struct ar_fault_list *list);

/* Adds the faults, or none of them. If not, the list's `problem` says why. Outside any engine. */
bool ar_faults_add(struct ar_faults *faults, struct ar_fault_list *list);

/* Copies those in force, and returns their number. */
size_t ar_faults_copy(struct ar_faults *faults, struct ar_fault copies[AR_MAX_FAULTS]);

/* At exit: logs what those have done that no ledger counts. False if a required one did nothing. */
bool ar_faults_report(struct ar_faults *faults);

/* Counts a call, request or packet. True if a fault strikes it. `spec`, if given, gets a copy. */
bool ar_fault_strikes(struct ar_occasion occasion, enum ar_fault_kind kind,
                      struct ar_fault_spec *spec);
