/*
 * Everything a responder sends, in PSN order. Responder resources keep the latest reads and
 * atomics: a duplicate read runs again, and an atomic gets its old result (rxe's
 * duplicate_request()).
 */
#pragma once

#include "link/roce/transport.h"

/* Fills the next resource for a read or an atomic. NULL if all still have responses to send. */
struct ar_responder_resource *ar_responses_add(struct ar_transport *transport,
                                               const struct ar_packet *packet);

/* Queues the response to a duplicate read or atomic, if it still has a resource. */
void ar_responses_replay(struct ar_transport *transport, const struct ar_packet *packet);

/* Send the waiting responses that the pace allows, or all. Either may close the transport. */
void ar_responses_send(struct ar_transport *transport);
void ar_responses_send_all(struct ar_transport *transport);

/*
 * Long read responses wait in the outbox uncopied, so that one's last packet can share a datagram
 * with the next one's first. This sends them. Call it before anything that may change their memory
 * or close their key.
 */
void ar_responses_release_memory(struct ar_transport *transport);

/* Sends the acknowledgement or NAK that is owed, unless responses must go before it. */
void ar_responses_acknowledge(struct ar_transport *transport);

/* Sends the NAK for an error syndrome, and then calls ar_responder_refuse(). */
void ar_responses_refuse(struct ar_transport *transport, uint32_t psn, enum ar_syndrome syndrome);
