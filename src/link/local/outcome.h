/* The requester's side of the rings: completions, NAKs and the data of responses. */
#pragma once

#include "link/local/ring_pair.h"

/* Handles new responses, then completes the requests before `head`. */
void ar_requester_catch_up(struct ar_ring_pair *pair, uint32_t head);
