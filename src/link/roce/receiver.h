/*
 * Takes packets from the carrier to their QPs. A thread that polls a CQ does this itself; while
 * none does, the progress thread waits for the carrier.
 */
#pragma once

#include "link/roce/state.h"

void ar_receiver_start(struct ar_roce_link *link);
