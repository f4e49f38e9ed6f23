/* The messages of the socket connection manager, as docs/kit.md lays them out. No I/O. */
#pragma once

#include <anyrdma/scm.h>
#include <stdbool.h>

#define AR_HANDSHAKE_VERSION 1
#define AR_HANDSHAKE_HEADER_SIZE 12
#define AR_HANDSHAKE_MAX_FIELDS 256
#define AR_HANDSHAKE_MAX_SIZE \
    (AR_HANDSHAKE_HEADER_SIZE + AR_HANDSHAKE_MAX_FIELDS + ANYRDMA_MAX_PRIVATE_DATA)

enum ar_handshake_type {
    AR_HANDSHAKE_REQUEST = 1,
    AR_HANDSHAKE_REPLY = 2,
    AR_HANDSHAKE_READY = 3,
    AR_HANDSHAKE_REJECT = 4,
    AR_HANDSHAKE_DISCONNECT = 5,
};

/* What one end must know of the other's QP. */
struct ar_endpoint {
    union ibv_gid gid;
    uint32_t qp_number;
    uint32_t psn;
    uint32_t qkey;
    uint16_t lid;
    uint8_t qp_type;
    uint8_t link_layer;
    uint8_t mtu;
    uint8_t responder_depth; /* reads and atomics that it can serve at once */
    bool wants_grh;
};

struct ar_handshake {
    enum ar_handshake_type type;
    struct ar_endpoint endpoint; /* of a request or reply */
    uint32_t reason;             /* of a reject */
    const void *private_data;
    size_t private_length; /* at most ANYRDMA_MAX_PRIVATE_DATA */
};

size_t ar_handshake_encode(const struct ar_handshake *message,
                           uint8_t bytes[static AR_HANDSHAKE_MAX_SIZE]);

/*
 * Returns the size of the first message, whose private data stays in `bytes`; or 0 if more bytes
 * are needed; or -EPROTONOSUPPORT for another version, or -EPROTO.
 */
int ar_handshake_decode(const uint8_t *bytes, size_t length, struct ar_handshake *message);
