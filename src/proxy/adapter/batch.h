/*
 * A batch is one message from a proxy to another: packets, each behind a header that stands for the
 * IP and UDP headers. It names no address, since the connection does. docs/proxy.md has the format.
 */
#pragma once

#include <sys/uio.h>

#include "link/roce/packet.h"

enum {
    AR_BATCH_HEADER_BYTES = 8,
    AR_BATCH_ALIGNMENT = 64,    /* as in a ring, so that copies between the two stay aligned */
    AR_BATCH_BYTES = 68 * 1024, /* a message of 64 KiB, with its packets' headers */
    AR_BATCH_PACKETS = 256,
    AR_BATCH_HELLO_BYTES = 8,
};

/* The private data of a connection's request. */
extern const uint8_t ar_batch_hello[AR_BATCH_HELLO_BYTES];

/* Of a batch's packets, the kind whose loss costs most. */
enum ar_batch_rank {
    AR_BATCH_UNRELIABLE,
    AR_BATCH_RELIABLE,
    AR_BATCH_MANAGEMENT,
};

/* A batch in pieces, which leaves the payloads where they are. */
struct ar_batch_pieces {
    enum ar_batch_rank rank;
    size_t packets;
    size_t packet_bytes; /* without headers and gaps */
    size_t bytes;
    size_t count;
    struct iovec pieces[3 * AR_CARRIER_BATCH];
    uint8_t heads[AR_CARRIER_BATCH][AR_BATCH_HEADER_BYTES + AR_MAX_HEAD_BYTES];
};

struct ar_batch_packets {
    size_t count;
    size_t packet_bytes;
    struct ar_address addresses[AR_BATCH_PACKETS];
    struct ar_inbound packets[AR_BATCH_PACKETS];
};

static inline size_t ar_batch_record_bytes(size_t packet_length)
{
    return ar_align_up(AR_BATCH_HEADER_BYTES + packet_length, AR_BATCH_ALIGNMENT);
}

/* Takes as many of the frames as fit a batch, and at least one. */
void ar_batch_gather(struct ar_batch_pieces *batch, const struct ar_address *address,
                     const struct ar_frame *frames, size_t count);

/* `route` has the connection's addresses. False, with no packet, if any part is malformed. */
bool ar_batch_parse(struct ar_batch_packets *batch, const struct ar_address *route,
                    const uint8_t *bytes, size_t length);
