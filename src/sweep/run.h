/* One run of the command, and what was seen of it. */
#pragma once

#include "probe/census.h"
#include "probe/ledger.h"

struct ar_run {
    const struct ar_census *census; /* this and the ledger hold until the next run */
    const struct ar_ledger *ledger;
    uint32_t participant_count;
    bool stayed[AR_CENSUS_PARTICIPANTS]; /* it was alive when the run was ended */
    const struct ar_participant *struck; /* NULL if that is not known */
    bool has_struck;
    bool has_ended; /* the command itself, with `status` as wait gives it */
    int status;
    bool has_timed_out;
    uint64_t time_ns;
    char *output; /* its last part, tamed; to be freed */
};

struct ar_run_order {
    char **command;
    const char *fault; /* besides the user's own; NULL for the clean run */
    uint64_t timeout_ns;
    uint64_t patience_ns; /* once the struck process is gone, and no other must end */
    /* Whether to wait for a participant that outlives the command. Without it, each has a moment.
     */
    bool (*must_end)(const struct ar_run *run, const struct ar_participant *participant,
                     const void *argument);
    const void *argument;
};

/* Once, after the options are in the environment. */
void ar_runs_prepare(void);

/* Leaves no process behind. If a signal interrupts it, it then ends this process too. */
void ar_run_perform(struct ar_run *run, const struct ar_run_order *order);

/* The user's faults and one more, as the variable has them. To be freed. */
char *ar_run_faults(const char *fault);
