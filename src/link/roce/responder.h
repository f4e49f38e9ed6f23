/* The receiving half of a transport: requests come in (responder.c), answers go out (answers.c). */
#pragma once

#include "link/roce/transport.h"

/* Of a connected QP. An unknown opcode has no traits. */
void ar_wire_take_request(struct ar_transport *transport, const struct ar_packet *packet);

/* Notes a fetch that arrived in order. NULL if too many are waiting to be answered. */
struct ar_answer *ar_answers_add(struct ar_transport *transport, const struct ar_packet *packet);

/* Answers a fetch again, if it is still known. */
void ar_answers_repeat(struct ar_transport *transport, const struct ar_packet *packet);

/* Sends a burst of waiting responses. True if none is left, and the transport is still open. */
bool ar_answers_send(struct ar_transport *transport);

/* Sends the acknowledgement or NAK that is owed, unless responses must go before it. */
void ar_answers_acknowledge(struct ar_transport *transport);

/* Sends the NAK for an error verdict, and lets the QP draw the consequences. */
void ar_answers_refuse(struct ar_transport *transport, uint32_t psn, enum ar_verdict verdict);
