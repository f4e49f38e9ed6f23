/*
 * The reliable requester's handling of responses and time-outs (IBA chapter 9; rxe_completer() in
 * Linux).
 *
 * It goes back to the oldest unacknowledged packet on a NAK, a gap in responses or a time-out. Long
 * before the time-out it resends the newest packet, like TCP's tail loss probe (RFC 8985), to draw
 * an ACK or a NAK. Only time-outs use up retries. IBA counts sequence NAKs too; here one is fatal
 * only if retry_cnt is 0.
 */
#pragma once

#include "link/roce/transport.h"

void ar_requester_take_response(struct ar_transport *transport, const struct ar_packet *packet,
                                uint64_t now_ns);
uint64_t ar_requester_deadline(const struct ar_transport *transport);
void ar_requester_tick(struct ar_transport *transport, uint64_t now_ns);
