/*
 * What a reliable requester makes of responses, and of their absence.
 *
 * It goes back to the oldest unacknowledged packet on a NAK, on a gap in responses, and on a
 * time-out. A QP's time-out is far longer than a round trip, so well before it the newest packet
 * is repeated as a probe, which draws an acknowledgement or a NAK. Only time-outs use up retries.
 */
#pragma once

#include "link/roce/transport.h"

void ar_requester_take_response(struct ar_transport *transport, const struct ar_packet *packet,
                                uint64_t now_ns);
uint64_t ar_requester_deadline(const struct ar_transport *transport);
void ar_requester_tick(struct ar_transport *transport, uint64_t now_ns);
