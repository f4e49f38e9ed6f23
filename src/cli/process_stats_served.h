/*
 * How many bytes peers have written to, read from or changed through each QP. The QP counts what
 * it sees. Of a direct access it learns only the packets that it would have taken, since more would
 * slow each request, so those bytes are worked out from what the initiator counts for its CQ.
 */
#pragma once

#include <jansson.h>

/*
 * Adds `direct_bytes` to each QP's `served`: an estimate, or null if the initiator cannot tell.
 * The figures may be totals or changes. The index is that of ar_stats_index_qps().
 */
void ar_stats_estimate_served(json_t *stats, const json_t *index);
