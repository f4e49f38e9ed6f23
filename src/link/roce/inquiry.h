/*
 * Asks a process on this host, over the bus, to catch up with its packets. It answers once it has,
 * and says when it last lost any. Until then its silence is no error: see silence.h.
 */
#pragma once

#include "link/roce/state.h"

void ar_inquiry_start(struct ar_roce_link *link);
