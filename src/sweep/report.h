/* The results for a person to read, and the progress on a terminal. */
#pragma once

#include "sweep/plan.h"

/* On standard error, if that is a terminal. NULL takes the line away. */
void ar_report_progress(const char *text);

void ar_report_case(const struct ar_case *trial);
void ar_report_totals(const struct ar_plan *plan);

/* The last lines of a run's output, indented. */
void ar_report_output(FILE *out, const char *output, size_t most_lines);
