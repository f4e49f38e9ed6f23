/* What becomes of the requests that went through a ring. */
#pragma once

#include "link/local/ring_pair.h"

/* Takes the responses, and then `head`. True if anything was new. */
bool ar_requester_catch_up(struct ar_ring_pair *pair, uint32_t head);
/* The length of the oldest request in flight. */
uint32_t ar_flight_bytes(const struct ar_ring_pair *pair);
