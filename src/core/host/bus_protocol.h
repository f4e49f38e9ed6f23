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
    AR_BUS_SERVICES,
};

/*
 * Starts every message of every release, so that a mismatch can always be detected. A bare header
 * in reply means that the service is absent, or that its version differs.
 */
struct ar_bus_header {
    uint32_t version;
    uint32_t service;
};
