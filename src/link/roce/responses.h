/*
 * Everything a responder sends, in the order of the requests. The latest fetches are remembered:
 * asked again, a read is read again, but an atomic gets its old result.
 */
#pragma once

#include "link/roce/transport.h"

/* Notes a fetch that arrived in order. NULL if too many are waiting to be answered. */
struct ar_responder_resource *ar_responses_add(struct ar_transport *transport,
                                               const struct ar_packet *packet);

/* Answers a fetch again, if it is still known. */
void ar_responses_replay(struct ar_transport *transport, const struct ar_packet *packet);

/* Sends a burst of waiting responses. True if none is left, and the transport is still open. */
bool ar_responses_send(struct ar_transport *transport);

/* Sends the acknowledgement or NAK that is owed, unless responses must go before it. */
void ar_responses_acknowledge(struct ar_transport *transport);

/* Sends the NAK for an error syndrome, and lets the QP draw the consequences. */
void ar_responses_refuse(struct ar_transport *transport, uint32_t psn, enum ar_syndrome syndrome);
