/* The carrier that is a UDP socket on the RoCE port, for IPv4 and IPv6. It needs no device. */
#pragma once

#include "link/roce/carrier.h"

enum {
    AR_UDP_MAX_RECEIVED = 1024, /* packets from one `receive` */
};

/* What the carrier dropped by itself. */
enum ar_udp_drop {
    AR_UDP_MALFORMED,
    AR_UDP_BAD_ICRC,
    AR_UDP_UNSENT,
};

struct ar_udp_config {
    /* If set, in place of RoCE's port. IP may fragment there, and other sockets share it. */
    uint16_t multicast_port;
    bool shared; /* with this user's other sockets that ask for it */
    void (*dropped)(void *owner, enum ar_udp_drop reason, uint64_t count); /* may be NULL */
    bool (*may_wait)(void); /* for room, on the calling thread; NULL if every thread may */
    void *owner;
};

/* Returns 0 or an explained errno value: EADDRINUSE if something else holds the port. */
int ar_udp_open(const struct ar_udp_config *config, struct ar_carrier **carrier);
