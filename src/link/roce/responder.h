/* Checks a connected QP's requests for PSN and opcode order (IBA chapter 9), for the core. */
#pragma once

#include "link/roce/transport.h"

/* A packet with an unknown opcode has no traits, and gets a NAK. */
void ar_transport_take_request(struct ar_transport *transport, const struct ar_packet *packet);
