/* What `anyrdma stat` and `anyrdma top` share: a look at the processes, and its table. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "cli/processes.h"

/* {"time_ns": N, "processes": [...]}, of one process or, if `only` is NULL, of all of this user. */
json_t *ar_survey_take(struct ar_process *only);

/* With an `earlier` survey, totals become rates. */
void ar_survey_print(FILE *out, const json_t *survey, const json_t *earlier);
