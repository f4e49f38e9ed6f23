/* The IP and UDP headers, and the invariant CRC that covers parts of them (IBA annex A17). */
#pragma once

#include "link/roce/packet.h"

enum {
    AR_MAX_ENVELOPE_BYTES = 48,
};

struct ar_envelope {
    const struct ar_address *address;
    uint16_t source_port;
    uint16_t ip_id; /* IPv4's identification field */
};

/* Writes the IP and UDP headers for a packet of `length` bytes, ICRC included. Returns theirs. */
size_t ar_envelope_build(const struct ar_envelope *envelope, size_t length,
                         uint8_t to[AR_MAX_ENVELOPE_BYTES]);

/* Writes the frame and its ICRC. Returns their length. */
size_t ar_icrc_seal(const struct ar_envelope *envelope, const struct ar_frame *frame, uint8_t *to);

/*
 * `length` includes the ICRC, and is that of a possible packet. A socket does not show the IPv4
 * identification, so `ip_id` is only a guess. If it is wrong, the value that the ICRC implies
 * takes its place, which leaves 16 bits of the check.
 */
bool ar_icrc_check(struct ar_envelope *envelope, const uint8_t *packet, size_t length);

/* Whether a UDP payload of this length can be a packet with its ICRC. */
static inline bool ar_is_packet_length(size_t length)
{
    return length >= AR_ICRC_BYTES && ar_is_bare_packet_length(length - AR_ICRC_BYTES);
}
