/*
 * A request is often left to the peer's program, which claims to poll or has been signalled. But
 * that may turn to other work. So a timer on the sender's side checks that the peer's head moves,
 * and wakes its progress thread if not. It also collects the ACKs for which nobody was woken here.
 */
#pragma once

#include "link/local/ring_pair.h"

void ar_backstop_fire(struct ar_timer *timer);
/* A thread polls for the peer's head with nothing else to do: sets the timer to come sooner. */
void ar_backstop_hurry(struct ar_ring_pair *pair);
