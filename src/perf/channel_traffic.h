/* The timed loops for the kit's channel. The worker's one ar_perf_qp only counts messages. */
#pragma once

#include "perf/worker.h"

void ar_channel_run(struct ar_worker *worker);
