/* Turns samples of ar_process_stats_collect() into what is shown. */
#pragma once

#include <jansson.h>

/*
 * A new object, as `anyrdma stat --json` prints it. With `earlier`, the figures of traffic are the
 * changes since then, and each process has the `seconds` between the two: 0 if it missed the first.
 */
json_t *ar_process_stats_report(const json_t *sample, const json_t *earlier);
