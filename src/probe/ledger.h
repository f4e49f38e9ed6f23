/*
 * What all processes of one `anyrdma run` have found, and how often its faults struck. They share
 * it through an inherited memfd, which needs no disk and no permission. One of them judges the run
 * when it ends, so that the verdict does not depend on who heeds whose exit status.
 */
#pragma once

#include <sys/types.h>

#include "probe/fault_spec.h"

enum {
    AR_EXIT_FINDINGS = 86,
};

struct ar_tally {
    _Atomic uint64_t occasions; /* the calls, requests or packets that a fault has seen */
    _Atomic uint64_t strikes;
    _Atomic bool is_claimed; /* for `once` */
};

struct ar_ledger {
    uint64_t size;
    pid_t judge;               /* 0 if the command stays, and judges for itself */
    _Atomic uint32_t findings; /* that fail the run */
    char faults[AR_MAX_FAULT_TEXT];
    struct ar_tally tallies[AR_MAX_FAULTS];
};

/* For the command. `faults` may be NULL. Returns NULL and errno on failure. */
struct ar_ledger *ar_ledger_create(const char *faults, pid_t judge);

/* For another run, when no process of the last is left. */
void ar_ledger_reset(struct ar_ledger *ledger, const char *faults);

/* NULL if this process has inherited none. Keeps errno. */
struct ar_ledger *ar_ledger(void);

/* One that fails the run, and any run that has started this one. */
void ar_ledger_count_finding(void);

/* Logs what a fault has done. False if it was required, and never struck. */
bool ar_tally_report(const struct ar_fault_spec *spec, const struct ar_tally *tally);

/* Logs what the faults have done, and returns the status with which the run is to end. */
int ar_ledger_judge(const struct ar_ledger *ledger, int status);
