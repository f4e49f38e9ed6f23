/* The results as JUnit XML: a crash or a hang is a failure, and "not reached" a skip. */
#pragma once

#include "sweep/plan.h"

/* Exits if the file cannot be written. */
void ar_junit_write(const struct ar_plan *plan, const char *command, const char *path);
