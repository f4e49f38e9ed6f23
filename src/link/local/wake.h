/*
 * Whom to wake for a request or an ACK, when the peer does not watch the ring pair.
 *
 * If the peer's program sleeps on a completion channel, and a completion is certain, we signal the
 * channel: see core/queue/channel.h. If it has had an event and not armed the CQ again, it is awake
 * and will poll, so we wake nobody. In both cases our backstop takes over if it does not come. For
 * anything else that cannot wait, we wake its progress thread.
 */
#pragma once

#include "link/local/ring_pair.h"

/* After committing the record at `position`. */
void ar_wake_for_request(struct ar_ring_pair *pair, uint32_t position);
/* After publishing our head behind a batch of requests. */
void ar_wake_for_acks(struct ar_ring_pair *pair);
