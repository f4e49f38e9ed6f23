/* Checks the order and the form of a connected QP's requests, and hands them to the core. */
#pragma once

#include "link/roce/transport.h"

/* Of a connected QP. An unknown opcode has no traits. */
void ar_wire_take_request(struct ar_transport *transport, const struct ar_packet *packet);
