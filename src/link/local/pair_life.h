/* Opening, moving and closing ring pairs. Inside the engine. */
#pragma once

#include "link/local/ring_pair.h"

/* The one who offers the ring pair is side 0. NULL without memory. */
struct ar_ring_pair *ar_ring_pair_open(struct ar_engine *engine, struct ar_peer *peer,
                                       struct ar_ring_area *area, uint32_t slot, int side,
                                       uint32_t remote_engine);
void ar_ring_pair_close(struct ar_ring_pair *pair);

/* The `dissolve` of the engine's poll set. */
void ar_local_poll_set_dissolve(struct ar_engine *from, struct ar_engine *into);

/* Counts the engine among those that will need a ring pair, unless it has one. */
void ar_ring_pair_promise(struct ar_engine *engine);
