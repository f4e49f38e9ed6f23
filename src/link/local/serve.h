/*
 * Which ring pairs a poll looks at. A few busy ones are watched: their rings are read directly, and
 * the peer does not signal. The rest cost nothing until their bit is set in the engine's doorbell.
 */
#pragma once

#include "link/local/ring_pair.h"

/* Operations of the poll set. */
bool ar_local_poll_set_has_work(const struct ar_engine *engine);
void ar_local_poll_set_poll(struct ar_engine *engine);
void ar_local_poll_set_drain(struct ar_engine *engine);

/* Inside the engine: handles all that has arrived. May close the ring pair. */
void ar_ring_pair_drain(struct ar_ring_pair *pair);
