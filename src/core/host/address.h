/* Addresses: GIDs, QP numbers, and the route between two ports. */
#pragma once

#include <infiniband/verbs.h>
#include <net/if.h>
#include <stdbool.h>

enum {
    /* Each device of each process owns a block of QP numbers. The upper bits name the block. */
    AR_BLOCK_BITS = 12,
    AR_BLOCK_NUMBERS = 1 << AR_BLOCK_BITS,
    AR_BLOCK_COUNT = 1 << (24 - AR_BLOCK_BITS),
    /* It claims more as it needs them. They differ in their low bits, so each number has a slot. */
    AR_DEVICE_BLOCKS = 4,
    AR_NUMBER_SLOTS = AR_DEVICE_BLOCKS * AR_BLOCK_NUMBERS,
    AR_GID_SLOTS = 256, /* as many as an sgid_index can name */
    AR_PORT = 1,
    AR_FIRST_LID = 1,
    AR_DEFAULT_PKEY = 0xffff,
    AR_MULTICAST_QPN = 0xffffff,
    AR_PSN_MASK = 0xffffff,
    AR_FLOW_LABEL_MASK = 0xfffff,
    AR_USUAL_HOP_LIMIT = 64,
    AR_GRH_BYTES = 40,
    AR_MAD_BYTES = 256,
    AR_ROCE_PORT = 4791, /* the UDP port of RoCEv2 */
};

enum ar_link_id {
    AR_LINK_LOCAL,
    AR_LINK_ROCE,
    AR_LINK_COUNT,
};

struct ar_gid {
    union ibv_gid gid;
    uint32_t ifindex;
    char interface[IF_NAMESIZE];
    uint16_t leads_out; /* not a loopback or dummy interface, which only holds the address */
    uint16_t mtu; /* enum ibv_mtu: the largest whose packets fit the interface; 0 if unknown */
};

/* A checked ibv_ah_attr. An address given without GIDs has this host's first GID as both. */
struct ar_address {
    union ibv_gid sgid;
    union ibv_gid dgid;
    uint32_t flow_label : 20;
    uint32_t dlid : 12; /* 0 unless the address is given by a LID that a port can have */
    uint32_t ifindex;   /* of sgid */
    uint8_t traffic_class;
    uint8_t hop_limit; /* 0 for the route's */
    uint8_t sl;
    uint8_t link; /* enum ar_link_id */
    bool is_global;
    uint8_t is_pinned; /* packets must leave by `ifindex` */
    uint16_t
        return_mtu : 3; /* enum ibv_mtu of the way back, if whoever brought a MAD says; else 0 */
    uint16_t slid : 12; /* on InfiniBand; else 0 */
};

static inline uint32_t ar_number_block(uint32_t number)
{
    return (number >> AR_BLOCK_BITS) % AR_BLOCK_COUNT;
}

static inline uint32_t ar_number_slot(uint32_t number)
{
    return number % AR_NUMBER_SLOTS;
}

/* The blocks of one device, each at its number modulo AR_DEVICE_BLOCKS; 0 where it has none. */
struct ar_blocks {
    _Atomic uint16_t at[AR_DEVICE_BLOCKS];
};

static inline bool ar_blocks_have(const struct ar_blocks *blocks, uint32_t block)
{
    return block && blocks->at[block % AR_DEVICE_BLOCKS] == block;
}

static inline bool ar_gid_is_ipv4(const union ibv_gid *gid)
{
    static const uint8_t prefix[12] = {[10] = 0xff, [11] = 0xff};

    return memcmp(gid->raw, prefix, sizeof(prefix)) == 0;
}

static inline bool ar_gid_is_multicast(const union ibv_gid *gid)
{
    return gid->raw[0] == 0xff || (ar_gid_is_ipv4(gid) && gid->raw[12] >> 4 == 0xe);
}

static inline bool ar_gid_is_ipv4_loopback(const union ibv_gid *gid)
{
    return ar_gid_is_ipv4(gid) && gid->raw[12] == 127;
}

static inline bool ar_gid_is_loopback(const union ibv_gid *gid)
{
    static const uint8_t ipv6[sizeof(*gid)] = {[15] = 1};

    return ar_gid_is_ipv4_loopback(gid) || memcmp(gid, ipv6, sizeof(ipv6)) == 0;
}

/* 127.47.91.N, after RoCE's UDP port: the address of device N, if it has no interface's. */
static inline union ibv_gid ar_gid_of_device(uint32_t index)
{
    return (union ibv_gid){.raw = {[10] = 0xff, 0xff, 127, 47, 91, (uint8_t)index}};
}

static inline bool ar_gid_is_of_device(const union ibv_gid *gid)
{
    return memcmp(gid, ar_gid_of_device(0).raw, sizeof(*gid) - 1) == 0;
}

static inline bool ar_gid_is_link_local(const union ibv_gid *gid)
{
    return gid->raw[0] == 0xfe && gid->raw[1] >> 6 == 2;
}

static inline bool ar_gid_equal(const union ibv_gid *a, const union ibv_gid *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

/* Of one family and scope, so that one can be the source for the other. */
static inline bool ar_gid_same_kind(const union ibv_gid *a, const union ibv_gid *b)
{
    return ar_gid_is_ipv4(a) == ar_gid_is_ipv4(b) &&
           ar_gid_is_link_local(a) == ar_gid_is_link_local(b);
}

static inline uint64_t ar_gid_digest(const union ibv_gid *gid)
{
    return gid->global.subnet_prefix * 0x9e3779b97f4a7c15 ^ gid->global.interface_id;
}

static inline uint32_t ar_mtu_bytes(enum ibv_mtu mtu)
{
    return 128U << mtu;
}

/* `bytes` is a power of two. */
static inline enum ibv_mtu ar_mtu_of(uint32_t bytes)
{
    return (enum ibv_mtu)__builtin_ctz(bytes / 128);
}

/* For messages: ar_gid_text(&gid).text lasts to the end of the statement. */
struct ar_gid_text {
    char text[46];
};
struct ar_gid_text ar_gid_text(const union ibv_gid *gid);
