/* The helper's side of a split copy. */
#pragma once

#include "link/local/ring_pair.h"

/* Copies some of what the peer offers. True if it did. */
bool ar_split_help(struct ar_ring_pair *pair);
