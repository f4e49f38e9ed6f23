/* Finds the two ends of each connection in a sample. */
#pragma once

#include <jansson.h>

/* A new object that has [process, QP] for each QP, by its number. */
json_t *ar_stats_index_qps(const json_t *stats);

/* Gives each QP `peer_process`, which is null where that is not known. */
void ar_stats_name_peers(json_t *stats, const json_t *index);
