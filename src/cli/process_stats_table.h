/* The table that `anyrdma stat` and `anyrdma top` print. */
#pragma once

#include <jansson.h>

/* Of a report from ar_process_stats_report(). Changes are shown as rates. */
void ar_process_stats_print(FILE *out, const json_t *report);
