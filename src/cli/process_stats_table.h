/* The table that `anyrdma stat` and `anyrdma top` print. */
#pragma once

#include <jansson.h>

/* Both come from ar_process_stats_collect(). With `earlier`, totals become rates. */
void ar_process_stats_print(FILE *out, const json_t *stats, const json_t *earlier);
