/* The timed loops for sends, writes, reads and atomics. */
#pragma once

#include "perf/worker.h"

/* Readies the memory for a phase, before the peer can touch it. */
void ar_verbs_prepare(struct ar_worker *worker);
void ar_verbs_run(struct ar_worker *worker);

/* After a phase of write-bw, checks the last write to each slot. `posted` is the peer's count. */
int ar_verbs_verify_writes(const struct ar_worker *worker, struct ar_perf_qp *qp, uint64_t posted);
