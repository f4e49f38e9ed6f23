/* Builds and parses the transport headers of a RoCEv2 packet (IBA chapter 9, annex A17). */
#pragma once

#include "core/host/address.h"
#include "link/roce/carrier.h"

enum {
    AR_BTH_BYTES = 12,
    AR_BTH_ACK_BYTE = 8, /* where the AckReq bit is */
    AR_BTH_ACK_REQUEST = 0x80,
    AR_ICRC_BYTES = 4,
    AR_MAX_HEAD_BYTES = 44, /* an XRC atomic's */
    AR_MAX_PAYLOAD_BYTES = 4096,
    AR_MAX_PACKET_BYTES = AR_MAX_HEAD_BYTES + AR_MAX_PAYLOAD_BYTES, /* without the ICRC */
    AR_MANAGEMENT_QPN = 1,
    AR_CONGESTION_NOTIFICATION = 0x81, /* the opcode of a CNP (IBA annex A17) */
};

/* A packet's opcode is a service plus an operation. */
enum ar_service {
    AR_SERVICE_RC = 0x00,
    AR_SERVICE_UC = 0x20,
    AR_SERVICE_UD = 0x60,
    AR_SERVICE_XRC = 0xa0,
    AR_SERVICE_MASK = 0xe0,
};

enum ar_operation {
    AR_SEND_FIRST,
    AR_SEND_MIDDLE,
    AR_SEND_LAST,
    AR_SEND_LAST_IMM,
    AR_SEND_ONLY,
    AR_SEND_ONLY_IMM,
    AR_WRITE_FIRST,
    AR_WRITE_MIDDLE,
    AR_WRITE_LAST,
    AR_WRITE_LAST_IMM,
    AR_WRITE_ONLY,
    AR_WRITE_ONLY_IMM,
    AR_READ_REQUEST,
    AR_READ_RESPONSE_FIRST,
    AR_READ_RESPONSE_MIDDLE,
    AR_READ_RESPONSE_LAST,
    AR_READ_RESPONSE_ONLY,
    AR_ACKNOWLEDGE,
    AR_ATOMIC_ACKNOWLEDGE,
    AR_COMPARE_SWAP,
    AR_FETCH_ADD,
    AR_SEND_LAST_INVALIDATE = 0x16,
    AR_SEND_ONLY_INVALIDATE,
    AR_FLUSH = 0x1c,
    AR_ATOMIC_WRITE,
    AR_OPERATION_MASK = 0x1f,
};

/* What an opcode implies: its headers, in their order on the wire, and its place in a message. */
enum ar_packet_trait {
    AR_HAS_DETH = 1 << 0,
    AR_HAS_XRCETH = 1 << 1,
    AR_HAS_FETH = 1 << 2,
    AR_HAS_RETH = 1 << 3,
    AR_HAS_ATOMICETH = 1 << 4,
    AR_HAS_AETH = 1 << 5,
    AR_HAS_ATOMICACKETH = 1 << 6,
    AR_HAS_IMM = 1 << 7,
    AR_HAS_IETH = 1 << 8,
    AR_HAS_CNP_PADDING = 1 << 9,
    AR_HAS_PAYLOAD = 1 << 10,
    AR_PACKET_FIRST = 1 << 11,
    AR_PACKET_LAST = 1 << 12,
    AR_PACKET_SEND = 1 << 13,
    AR_PACKET_WRITE = 1 << 14,
    AR_PACKET_RD_ATOMIC = 1 << 15, /* a request that has a response of its own */
    AR_PACKET_RESPONSE = 1 << 16,
};

/* The AETH's syndrome: a kind, plus a credit count, an RNR timer or a NAK code. */
enum ar_aeth_syndrome {
    AR_AETH_ACK = 0x00,
    AR_AETH_RNR = 0x20,
    AR_AETH_NAK = 0x60,
    AR_AETH_KIND = 0xe0,
    AR_AETH_VALUE = 0x1f,
    AR_ACK_WITHOUT_CREDITS = 0x1f,
    AR_NAK_SEQUENCE = 0x60,
    AR_NAK_INVALID_REQUEST = 0x61,
    AR_NAK_ACCESS = 0x62,
    AR_NAK_OPERATION = 0x63,
};

/* In host order, but for immediate data. Only the fields that the opcode has count. */
struct ar_packet {
    uint8_t opcode;
    bool solicited;
    bool ack_request;
    uint8_t aeth_syndrome;
    uint32_t traits; /* set by parsing */
    uint32_t dest_qpn;
    uint32_t psn;
    uint32_t qkey;
    uint32_t source_qpn;
    uint32_t srq_number;
    uint32_t rkey;
    uint64_t address;
    uint32_t dma_length;
    uint32_t imm; /* in network order; or, in host order, the key to invalidate */
    uint64_t swap_add;
    uint64_t compare;
    uint64_t original;
    uint32_t msn;
    uint8_t flush_placement;
    uint8_t flush_level;
    uint32_t payload_length;
    const void *payload;
};

enum ar_parse_result {
    AR_PARSED,
    AR_PARSED_UNKNOWN_OPCODE, /* only the BTH's fields are set */
    AR_PARSE_MALFORMED,
};

/* Zero for an opcode that does not exist. */
uint32_t ar_packet_traits(uint8_t opcode);

/* The payload points into `data`. Packets of another partition or version are malformed. */
enum ar_parse_result ar_packet_parse(const uint8_t *data, size_t length, struct ar_packet *packet);

/* Writes the headers to `head`. */
struct ar_frame ar_packet_build(const struct ar_packet *packet, uint8_t head[AR_MAX_HEAD_BYTES]);

/* The operation of one packet of a request, whose `wr_opcode` is an enum ibv_wr_opcode. */
enum ar_operation ar_request_operation(uint8_t wr_opcode, bool first, bool last);
enum ar_operation ar_read_response_operation(bool first, bool last);
enum ar_service ar_service_of(enum ibv_qp_type type);

/* The enum ibv_wr_opcode of the request that a packet ends. */
uint8_t ar_packet_wr_opcode(const struct ar_packet *packet);

/* Whether a packet without its ICRC can be so long. */
static inline bool ar_is_bare_packet_length(size_t length)
{
    return length >= AR_BTH_BYTES && length <= AR_MAX_PACKET_BYTES && length % 4 == 0;
}

/* `data` holds at least a BTH. */
static inline uint32_t ar_bth_dest_qpn(const uint8_t *data)
{
    return (uint32_t)data[5] << 16 | (uint32_t)data[6] << 8 | data[7];
}

static inline uint32_t ar_bth_psn(const uint8_t *data)
{
    return ar_bth_dest_qpn(data + 4);
}

/* How many packets carry a message; an empty one takes one. */
static inline uint32_t ar_packet_count(uint32_t length, uint32_t mtu)
{
    return length ? ((length - 1) >> __builtin_ctz(mtu)) + 1 : 1;
}

/* How far `psn` is ahead of `base`, in the half of the sequence space on either side. */
static inline int32_t ar_psn_distance(uint32_t psn, uint32_t base)
{
    return (int32_t)((psn - base) << 8) >> 8;
}
