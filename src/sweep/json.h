/* The results as JSON, on standard output. */
#pragma once

#include "sweep/plan.h"

void ar_json_print(const struct ar_plan *plan, const char *command);
