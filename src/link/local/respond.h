/* Handling the requests that arrive in a ring. */
#pragma once

#include "link/local/ring_pair.h"

/* Inside the engine, once ar_ring_peek() has found a request. `budget` is in lines. */
void ar_respond(struct ar_ring_pair *pair, int32_t budget);
