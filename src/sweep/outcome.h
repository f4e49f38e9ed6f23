/* What a run says about the program: the rules for crashed, hung and leaked. */
#pragma once

#include "sweep/plan.h"

/* Why the clean run is no basis for a sweep, to be freed; or NULL. */
char *ar_outcome_of_clean_run(const struct ar_run *run);

/* Whether a process that is still there at the time-out has hung. `plan` is a struct ar_plan. */
bool ar_outcome_must_end(const struct ar_run *run, const struct ar_participant *participant,
                         const void *plan);

/* Sets the case's result and detail. */
void ar_outcome_judge(const struct ar_plan *plan, const struct ar_run *run, struct ar_case *trial);
