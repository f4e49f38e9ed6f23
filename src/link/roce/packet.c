#include "link/roce/packet.h"

#include <endian.h>

#include "core/device/verbs.h"

enum {
    BTH_SOLICITED = 0x80,
    BTH_MIGRATED = 0x40,
    BTH_PAD_SHIFT = 4,
    BTH_VERSION = 0x0f,
    BTH_BECN = 0x40,
    PKEY_FULL_MEMBER = 0x8000,
    CNP_PADDING_BYTES = 16,

    ONLY = AR_PACKET_FIRST | AR_PACKET_LAST,
    SEND = AR_PACKET_SEND | AR_HAS_PAYLOAD,
    WRITE = AR_PACKET_WRITE | AR_HAS_PAYLOAD,
    RD_ATOMIC = AR_PACKET_RD_ATOMIC | ONLY,
    READ_RESPONSE = AR_PACKET_RESPONSE | AR_HAS_PAYLOAD,
};

static const uint32_t operation_traits[AR_OPERATION_MASK + 1] = {
    [AR_SEND_FIRST] = SEND | AR_PACKET_FIRST,
    [AR_SEND_MIDDLE] = SEND,
    [AR_SEND_LAST] = SEND | AR_PACKET_LAST,
    [AR_SEND_LAST_IMM] = SEND | AR_PACKET_LAST | AR_HAS_IMM,
    [AR_SEND_ONLY] = SEND | ONLY,
    [AR_SEND_ONLY_IMM] = SEND | ONLY | AR_HAS_IMM,
    [AR_WRITE_FIRST] = WRITE | AR_PACKET_FIRST | AR_HAS_RETH,
    [AR_WRITE_MIDDLE] = WRITE,
    [AR_WRITE_LAST] = WRITE | AR_PACKET_LAST,
    [AR_WRITE_LAST_IMM] = WRITE | AR_PACKET_LAST | AR_HAS_IMM,
    [AR_WRITE_ONLY] = WRITE | ONLY | AR_HAS_RETH,
    [AR_WRITE_ONLY_IMM] = WRITE | ONLY | AR_HAS_RETH | AR_HAS_IMM,
    [AR_READ_REQUEST] = RD_ATOMIC | AR_HAS_RETH,
    [AR_READ_RESPONSE_FIRST] = READ_RESPONSE | AR_PACKET_FIRST | AR_HAS_AETH,
    [AR_READ_RESPONSE_MIDDLE] = READ_RESPONSE,
    [AR_READ_RESPONSE_LAST] = READ_RESPONSE | AR_PACKET_LAST | AR_HAS_AETH,
    [AR_READ_RESPONSE_ONLY] = READ_RESPONSE | ONLY | AR_HAS_AETH,
    [AR_ACKNOWLEDGE] = AR_PACKET_RESPONSE | ONLY | AR_HAS_AETH,
    [AR_ATOMIC_ACKNOWLEDGE] = AR_PACKET_RESPONSE | ONLY | AR_HAS_AETH | AR_HAS_ATOMICACKETH,
    [AR_COMPARE_SWAP] = RD_ATOMIC | AR_HAS_ATOMICETH,
    [AR_FETCH_ADD] = RD_ATOMIC | AR_HAS_ATOMICETH,
    [AR_SEND_LAST_INVALIDATE] = SEND | AR_PACKET_LAST | AR_HAS_IETH,
    [AR_SEND_ONLY_INVALIDATE] = SEND | ONLY | AR_HAS_IETH,
    [AR_FLUSH] = RD_ATOMIC | AR_HAS_FETH | AR_HAS_RETH,
    [AR_ATOMIC_WRITE] = RD_ATOMIC | AR_HAS_RETH | AR_HAS_PAYLOAD,
};

/* For each request, the operation of a packet that is: in the middle, first, last, the only one. */
static const uint8_t request_operations[AR_WR_OPCODE_COUNT][4] = {
    [IBV_WR_SEND] = {AR_SEND_MIDDLE, AR_SEND_FIRST, AR_SEND_LAST, AR_SEND_ONLY},
    [IBV_WR_SEND_WITH_IMM] = {AR_SEND_MIDDLE, AR_SEND_FIRST, AR_SEND_LAST_IMM, AR_SEND_ONLY_IMM},
    [IBV_WR_SEND_WITH_INV] = {AR_SEND_MIDDLE, AR_SEND_FIRST, AR_SEND_LAST_INVALIDATE,
                              AR_SEND_ONLY_INVALIDATE},
    [IBV_WR_RDMA_WRITE] = {AR_WRITE_MIDDLE, AR_WRITE_FIRST, AR_WRITE_LAST, AR_WRITE_ONLY},
    [IBV_WR_RDMA_WRITE_WITH_IMM] = {AR_WRITE_MIDDLE, AR_WRITE_FIRST, AR_WRITE_LAST_IMM,
                                    AR_WRITE_ONLY_IMM},
    [IBV_WR_RDMA_READ] = {[3] = AR_READ_REQUEST},
    [IBV_WR_ATOMIC_CMP_AND_SWP] = {[3] = AR_COMPARE_SWAP},
    [IBV_WR_ATOMIC_FETCH_AND_ADD] = {[3] = AR_FETCH_ADD},
    [AR_WR_FLUSH] = {[3] = AR_FLUSH},
    [AR_WR_ATOMIC_WRITE] = {[3] = AR_ATOMIC_WRITE},
};

uint32_t ar_packet_traits(uint8_t opcode)
{
    const uint8_t operation = opcode & AR_OPERATION_MASK;
    const uint32_t traits = operation_traits[operation];

    switch (opcode & AR_SERVICE_MASK) {
    case AR_SERVICE_RC:
        return traits;
    case AR_SERVICE_XRC:
        return !traits || traits & AR_PACKET_RESPONSE ? traits : traits | AR_HAS_XRCETH;
    case AR_SERVICE_UC:
        return operation <= AR_WRITE_ONLY_IMM ? traits : 0;
    case AR_SERVICE_UD:
        return operation == AR_SEND_ONLY || operation == AR_SEND_ONLY_IMM ? traits | AR_HAS_DETH
                                                                          : 0;
    default:
        return opcode == AR_CONGESTION_NOTIFICATION ? AR_HAS_CNP_PADDING : 0;
    }
}

enum ar_operation ar_request_operation(uint8_t wr_opcode, bool first, bool last)
{
    return request_operations[wr_opcode][first + 2 * last];
}

enum ar_operation ar_read_response_operation(bool first, bool last)
{
    if (first)
        return last ? AR_READ_RESPONSE_ONLY : AR_READ_RESPONSE_FIRST;
    return last ? AR_READ_RESPONSE_LAST : AR_READ_RESPONSE_MIDDLE;
}

enum ar_service ar_service_of(enum ibv_qp_type type)
{
    static const uint8_t services[] = {
        [IBV_QPT_RC] = AR_SERVICE_RC, [IBV_QPT_UC] = AR_SERVICE_UC, [IBV_QPT_UD] = AR_SERVICE_UD};

    return type <= IBV_QPT_UD ? services[type] : AR_SERVICE_XRC;
}

uint8_t ar_packet_wr_opcode(const struct ar_packet *packet)
{
    static const uint8_t rd_atomics[AR_OPERATION_MASK + 1] = {
        [AR_READ_REQUEST] = IBV_WR_RDMA_READ,         [AR_COMPARE_SWAP] = IBV_WR_ATOMIC_CMP_AND_SWP,
        [AR_FETCH_ADD] = IBV_WR_ATOMIC_FETCH_AND_ADD, [AR_FLUSH] = AR_WR_FLUSH,
        [AR_ATOMIC_WRITE] = AR_WR_ATOMIC_WRITE,
    };
    const uint32_t traits = ar_packet_traits(packet->opcode);

    if (traits & AR_HAS_IETH)
        return IBV_WR_SEND_WITH_INV;
    if (traits & AR_PACKET_SEND)
        return traits & AR_HAS_IMM ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    if (traits & AR_PACKET_WRITE)
        return traits & AR_HAS_IMM ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
    return rd_atomics[packet->opcode & AR_OPERATION_MASK];
}

static uint32_t take32(const uint8_t **at)
{
    uint32_t word;

    memcpy(&word, *at, sizeof(word));
    *at += sizeof(word);
    return be32toh(word);
}

static uint64_t take64(const uint8_t **at)
{
    const uint64_t high = take32(at);

    return high << 32 | take32(at);
}

static void put32(uint8_t **at, uint32_t value)
{
    const uint32_t word = htobe32(value);

    memcpy(*at, &word, sizeof(word));
    *at += sizeof(word);
}

static void put64(uint8_t **at, uint64_t value)
{
    put32(at, (uint32_t)(value >> 32));
    put32(at, (uint32_t)value);
}

static size_t head_length(uint32_t traits)
{
    static const uint8_t sizes[] = {8, 4, 4, 16, 28, 4, 8, 4, 4, CNP_PADDING_BYTES};
    size_t length = AR_BTH_BYTES;

    for (uint32_t rest = traits & (AR_HAS_PAYLOAD - 1); rest; rest &= rest - 1)
        length += sizes[__builtin_ctz(rest)];
    return length;
}

static void parse_extensions(const uint8_t *at, uint32_t traits, struct ar_packet *packet)
{
    if (traits & AR_HAS_DETH) {
        packet->qkey = take32(&at);
        packet->source_qpn = take32(&at) & AR_PSN_MASK;
    }
    if (traits & AR_HAS_XRCETH)
        packet->srq_number = take32(&at) & AR_PSN_MASK;
    if (traits & AR_HAS_FETH) {
        const uint32_t word = take32(&at);
        packet->flush_placement = word & 0xf;
        packet->flush_level = word >> 4 & 3;
    }
    if (traits & (AR_HAS_RETH | AR_HAS_ATOMICETH)) {
        packet->address = take64(&at);
        packet->rkey = take32(&at);
    }
    if (traits & AR_HAS_RETH)
        packet->dma_length = take32(&at);
    if (traits & AR_HAS_ATOMICETH) {
        packet->swap_add = take64(&at);
        packet->compare = take64(&at);
    }
    if (traits & AR_HAS_AETH) {
        const uint32_t word = take32(&at);
        packet->aeth_syndrome = word >> 24;
        packet->msn = word & AR_PSN_MASK;
    }
    if (traits & AR_HAS_ATOMICACKETH)
        packet->original = take64(&at);
    if (traits & AR_HAS_IMM)
        packet->imm = htobe32(take32(&at));
    if (traits & AR_HAS_IETH)
        packet->imm = take32(&at);
}

enum ar_parse_result ar_packet_parse(const uint8_t *data, size_t length, struct ar_packet *packet)
{
    if (!ar_is_bare_packet_length(length))
        return AR_PARSE_MALFORMED;

    const uint8_t *at = data;
    const uint16_t pkey = (uint16_t)take32(&at);
    if (data[1] & BTH_VERSION || (pkey | PKEY_FULL_MEMBER) != AR_DEFAULT_PKEY)
        return AR_PARSE_MALFORMED;

    const uint32_t traits = ar_packet_traits(data[0]);
    *packet = (struct ar_packet){
        .opcode = data[0],
        .solicited = data[1] & BTH_SOLICITED,
        .ack_request = data[AR_BTH_ACK_BYTE] & AR_BTH_ACK_REQUEST,
        .traits = traits,
    };
    packet->dest_qpn = take32(&at) & AR_PSN_MASK;
    packet->psn = take32(&at) & AR_PSN_MASK;
    if (!traits)
        return AR_PARSED_UNKNOWN_OPCODE;

    const size_t head = head_length(traits);
    const size_t padding = data[1] >> BTH_PAD_SHIFT & 3;
    if (length < head + padding || (length > head && !(traits & AR_HAS_PAYLOAD)))
        return AR_PARSE_MALFORMED;
    parse_extensions(at, traits, packet);
    packet->payload = data + head;
    packet->payload_length = (uint32_t)(length - head - padding);
    return packet->payload_length <= AR_MAX_PAYLOAD_BYTES ? AR_PARSED : AR_PARSE_MALFORMED;
}

static uint8_t *build_extensions(uint8_t *at, uint32_t traits, const struct ar_packet *packet)
{
    if (traits & AR_HAS_DETH) {
        put32(&at, packet->qkey);
        put32(&at, packet->source_qpn & AR_PSN_MASK);
    }
    if (traits & AR_HAS_XRCETH)
        put32(&at, packet->srq_number & AR_PSN_MASK);
    if (traits & AR_HAS_FETH)
        put32(&at, (packet->flush_level & 3U) << 4 | (packet->flush_placement & 0xfU));
    if (traits & (AR_HAS_RETH | AR_HAS_ATOMICETH)) {
        put64(&at, packet->address);
        put32(&at, packet->rkey);
    }
    if (traits & AR_HAS_RETH)
        put32(&at, packet->dma_length);
    if (traits & AR_HAS_ATOMICETH) {
        put64(&at, packet->swap_add);
        put64(&at, packet->compare);
    }
    if (traits & AR_HAS_AETH)
        put32(&at, (uint32_t)packet->aeth_syndrome << 24 | (packet->msn & AR_PSN_MASK));
    if (traits & AR_HAS_ATOMICACKETH)
        put64(&at, packet->original);
    if (traits & AR_HAS_IMM)
        put32(&at, be32toh(packet->imm));
    if (traits & AR_HAS_IETH)
        put32(&at, packet->imm);
    if (traits & AR_HAS_CNP_PADDING) {
        put64(&at, 0);
        put64(&at, 0);
    }
    return at;
}

struct ar_frame ar_packet_build(const struct ar_packet *packet, uint8_t head[AR_MAX_HEAD_BYTES])
{
    const uint32_t traits = ar_packet_traits(packet->opcode);
    const uint32_t flags = (packet->solicited ? BTH_SOLICITED : 0) | BTH_MIGRATED |
                           (-packet->payload_length & 3) << BTH_PAD_SHIFT;
    const uint32_t congestion = traits & AR_HAS_CNP_PADDING ? BTH_BECN : 0;
    const uint32_t ack_request = packet->ack_request ? AR_BTH_ACK_REQUEST : 0;
    uint8_t *at = head;

    put32(&at, (uint32_t)packet->opcode << 24 | flags << 16 | AR_DEFAULT_PKEY);
    put32(&at, congestion << 24 | (packet->dest_qpn & AR_PSN_MASK));
    put32(&at, ack_request << 24 | (packet->psn & AR_PSN_MASK));
    at = build_extensions(at, traits, packet);
    return (struct ar_frame){head, packet->payload, (uint32_t)(at - head), packet->payload_length};
}
