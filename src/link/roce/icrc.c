#include "link/roce/icrc.h"

#include <endian.h>
#include <netinet/in.h>

#include "link/roce/crc32.h"

enum {
    IPV4_BYTES = 20,
    IPV6_BYTES = 40,
    UDP_BYTES = 8,
    IPV4_ID_OFFSET = 4,
    IPV4_DONT_FRAGMENT = 0x4000,
    BTH_VARIANT_OFFSET = 4, /* the congestion bits, which switches may set */
};

/* The fields that routers change. The ICRC takes each as all ones, as in Linux's rxe_icrc_hdr(). */
struct variant_fields {
    uint32_t flow_label;
    uint16_t checksum;
    uint8_t traffic_class;
    uint8_t hop_limit;
};

static void put16(uint8_t *at, size_t value)
{
    const uint16_t word = htobe16((uint16_t)value);

    memcpy(at, &word, sizeof(word));
}

AR_INLINE size_t write_headers(const struct ar_envelope *envelope, size_t length,
                               struct variant_fields variant, uint8_t *to)
{
    const struct ar_address *address = envelope->address;
    uint8_t *udp;

    if (ar_gid_is_ipv4(&address->dgid)) {
        to[0] = 0x45;
        to[1] = variant.traffic_class;
        put16(to + 2, IPV4_BYTES + UDP_BYTES + length);
        put16(to + IPV4_ID_OFFSET, envelope->ip_id);
        put16(to + 6, IPV4_DONT_FRAGMENT);
        to[8] = variant.hop_limit;
        to[9] = IPPROTO_UDP;
        put16(to + 10, variant.checksum);
        memcpy(to + 12, address->sgid.raw + 12, 4);
        memcpy(to + 16, address->dgid.raw + 12, 4);
        udp = to + IPV4_BYTES;
    } else {
        put16(to, 6U << 12 | (uint32_t)variant.traffic_class << 4 | variant.flow_label >> 16);
        put16(to + 2, variant.flow_label);
        put16(to + 4, UDP_BYTES + length);
        to[6] = IPPROTO_UDP;
        to[7] = variant.hop_limit;
        memcpy(to + 8, address->sgid.raw, 16);
        memcpy(to + 24, address->dgid.raw, 16);
        udp = to + IPV6_BYTES;
    }
    put16(udp, envelope->source_port);
    put16(udp + 2, AR_ROCE_PORT);
    put16(udp + 4, UDP_BYTES + length);
    put16(udp + 6, variant.checksum);
    return (size_t)(udp + UDP_BYTES - to);
}

size_t ar_envelope_build(const struct ar_envelope *envelope, size_t length,
                         uint8_t to[AR_MAX_ENVELOPE_BYTES])
{
    const struct ar_address *address = envelope->address;
    const struct variant_fields variant = {address->flow_label & AR_FLOW_LABEL_MASK, 0,
                                           address->traffic_class, address->hop_limit};
    const size_t written = write_headers(envelope, length, variant, to);

    if (written == IPV4_BYTES + UDP_BYTES) {
        uint32_t sum = 0;
        for (size_t i = 0; i < IPV4_BYTES; i += 2)
            sum += (uint32_t)to[i] << 8 | to[i + 1];
        sum = (sum & 0xffff) + (sum >> 16);
        put16(to + 10, ~(sum + (sum >> 16)));
    }
    return written;
}

/* The CRC up to the end of the BTH. Eight bytes of ones stand for InfiniBand's LRH. */
static uint32_t sum_headers(const struct ar_envelope *envelope, const uint8_t *bth, size_t length)
{
    static const struct variant_fields masked = {0xfffff, 0xffff, 0xff, 0xff};
    uint8_t bytes[8 + AR_MAX_ENVELOPE_BYTES + AR_BTH_BYTES];

    memset(bytes, 0xff, 8);
    const size_t at = 8 + write_headers(envelope, length, masked, bytes + 8);
    memcpy(bytes + at, bth, AR_BTH_BYTES);
    bytes[at + BTH_VARIANT_OFFSET] = 0xff;
    return ar_crc32(UINT32_MAX, bytes, at + AR_BTH_BYTES);
}

static void add_payload(void *to, const void *from, size_t length, void *argument)
{
    uint32_t *crc = argument;

    *crc = ar_crc32_copy(*crc, to, from, length);
}

size_t ar_icrc_seal(const struct ar_envelope *envelope, const struct ar_frame *frame, uint8_t *to)
{
    const size_t length = ar_frame_length(frame);
    const size_t padding = length - frame->head_length - frame->payload_length;

    memcpy(to, frame->head, AR_BTH_BYTES);
    uint32_t crc = sum_headers(envelope, to, length + AR_ICRC_BYTES);
    if (frame->head_length > AR_BTH_BYTES)
        crc = ar_crc32_copy(crc, to + AR_BTH_BYTES, frame->head + AR_BTH_BYTES,
                            frame->head_length - AR_BTH_BYTES);
    if (frame->payload_length && !ar_try(to + frame->head_length, frame->payload,
                                         frame->payload_length, &crc, add_payload)) {
        /* Its place in the datagram is fixed, so it becomes a packet that no receiver accepts. */
        memset(to, 0xff, length + AR_ICRC_BYTES);
        return length + AR_ICRC_BYTES;
    }
    if (padding)
        crc = ar_crc32_copy(crc, to + length - padding, "\0\0\0", padding);
    crc = htole32(~crc);
    memcpy(to + length, &crc, sizeof(crc));
    return length + AR_ICRC_BYTES;
}

/* Turns the XOR of two ICRCs into the XOR of the IPv4 identification and flags that explains it. */
static uint32_t trace_back(uint32_t difference, size_t length)
{
    static _Atomic uint32_t factors[(AR_MAX_PACKET_BYTES + AR_ICRC_BYTES) / 4 + 1];
    uint32_t factor = ar_load_relaxed(&factors[length / 4]);

    if (!factor) {
        const size_t covered = IPV4_BYTES - IPV4_ID_OFFSET + UDP_BYTES + length - AR_ICRC_BYTES;
        factor = ar_crc32_x_to_the(-8 * (int64_t)covered);
        ar_store_relaxed(&factors[length / 4], factor);
    }
    return ar_crc32_multiply(difference, factor);
}

bool ar_icrc_check(struct ar_envelope *envelope, const uint8_t *packet, size_t length)
{
    const uint32_t crc = ar_crc32(sum_headers(envelope, packet, length), packet + AR_BTH_BYTES,
                                  length - AR_BTH_BYTES - AR_ICRC_BYTES);
    uint32_t claimed;

    memcpy(&claimed, packet + length - AR_ICRC_BYTES, sizeof(claimed));
    const uint32_t difference = ~crc ^ le32toh(claimed);
    if (!difference)
        return true;
    if (!ar_gid_is_ipv4(&envelope->address->dgid))
        return false;

    const uint32_t changed = trace_back(difference, length);
    if (changed >> 16)
        return false;
    envelope->ip_id ^= __builtin_bswap16((uint16_t)changed);
    return true;
}
