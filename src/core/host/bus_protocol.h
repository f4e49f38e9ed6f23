/* What is on the bus (bus.h), for the library and for the commands that connect to it. */
#pragma once

#include <stdint.h>

#define AR_SOCKET_PREFIX "anyrdma/" /* of the hosts that programs run on */

/* After the host's prefix, and before a block's number. */
#define AR_BUS_SOCKET "block/"

enum ar_bus_service_id {
    AR_BUS_LOCAL_LINK,
    AR_BUS_CM,
    AR_BUS_PACKETS,   /* RoCE packets that the kernel gave to the wrong process */
    AR_BUS_XRC,       /* RoCE packets for an XRC SRQ of another process */
    AR_BUS_CONTROL,   /* `anyrdma stat` and `anyrdma inject` */
    AR_BUS_INQUIRIES, /* whether a process has caught up with its RoCE packets */
    AR_BUS_FABRIC,    /* `anyrdma cluster` has taken a port down, or up */
    AR_BUS_SERVICES,
    AR_BUS_ROUTED = 0x100, /* no service: the header is that of a struct ar_bus_route */
};

/*
 * Starts every message of every release, so that a mismatch can always be detected. A bare header
 * in reply means that the service is absent, or that its version differs.
 */
struct ar_bus_header {
    uint32_t version;
    uint32_t service;
};

enum ar_route_kind {
    AR_ROUTE_MESSAGE, /* a service's follows */
    AR_ROUTE_PING,    /* asks for a PONG, unless its serial is 0 */
    AR_ROUTE_PONG,
    AR_ROUTE_GONE, /* `from_instance` has ended: another process has its block */
};

/*
 * Starts all that one device sends to another, in every release. A socket that begins with anything
 * else is a call: one request, and its reply. Nothing else is ever written back, but for a bare
 * header with AR_BUS_ROUTED, which says that the socket is closed by a process that lives on.
 */
struct ar_bus_route {
    struct ar_bus_header header;
    uint16_t kind;
    uint16_t serial;
    uint16_t from_block;
    uint16_t to_block;
    uint64_t from_instance; /* random: tells a process from other owners of its block */
    uint64_t to_instance;   /* 0 until the sender has heard from it */
};
