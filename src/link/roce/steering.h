/* Has the kernel give each packet to the socket of the process that owns its QP. */
#pragma once

#include "link/roce/carrier.h"

enum {
    /* Of a roll call's packets, which never leave the host: the first that vendors may use. */
    AR_ROLL_CALL_OPCODE = 0xc0,
};

/* `udp` has just joined the sockets that share the port. */
void ar_steering_start(struct ar_carrier *udp);

/* Waits, briefly, until the first roll call has ended. Packets must be received meanwhile. */
void ar_steering_await(void);

/* Packets seem to be going to the wrong process. */
void ar_steering_doubt(void);

/* A packet of our roll call came to the process that owns `block`. */
void ar_steering_hear(const struct ar_inbound *packet, uint32_t block);

/* In a forked child. */
void ar_steering_forget(void);
