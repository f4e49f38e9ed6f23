/* Handling the requests that arrive in a ring. */
#pragma once

#include "link/local/ring_pair.h"

/* Handles requests that fill up to about `budget` lines. True if there were any. */
bool ar_respond(struct ar_ring_pair *pair, uint32_t budget);
