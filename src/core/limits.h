/* What the device reports, and enforces, about its size. */
#pragma once

#include <stdint.h>

enum {
    /* A process owns one block of QP numbers; the rest of the 24 bits name the block. */
    AR_BLOCK_BITS = 14,
    AR_BLOCK_NUMBERS = 1 << AR_BLOCK_BITS,
    AR_BLOCK_COUNT = 1 << (24 - AR_BLOCK_BITS),
    AR_KEY_SLOTS = 1 << 20,
    AR_ENGINE_SLOTS = 1 << 16,
    AR_MAX_SGE = 32,
    AR_MAX_INLINE = 1024,
    AR_GID_SLOTS = 64,
    AR_PORT = 1,
    AR_LID = 1,
    AR_DEFAULT_PKEY = 0xffff,
    AR_MULTICAST_QPN = 0xffffff,
    AR_GRH_BYTES = 40,
};

/* Objects that are counted, in an order in which each comes before all that it depends on. */
enum ar_kind {
    AR_KIND_QP,
    AR_KIND_SRQ,
    AR_KIND_MW,
    AR_KIND_MR,
    AR_KIND_AH,
    AR_KIND_DM,
    AR_KIND_CQ,
    AR_KIND_COMP_CHANNEL,
    AR_KIND_XRCD,
    AR_KIND_PD,
    AR_KIND_TD,
    AR_KIND_COUNT,
};

struct ar_limits {
    uint32_t objects[AR_KIND_COUNT]; /* for each process */
    uint32_t qp_wr;
    uint32_t srq_wr;
    uint32_t sge;
    uint32_t srq_sge;
    uint32_t max_mtu_bytes;
    uint32_t active_mtu_bytes;
    uint32_t inline_bytes;
    uint32_t cqe;
    uint32_t rd_atomic;
    uint32_t message_bytes;
    uint32_t comp_vectors;
    uint32_t multicast_attachments;
    uint64_t mr_bytes;
    uint64_t dm_bytes;
};

/* May be lowered before the device is first opened, and is constant afterwards. */
extern struct ar_limits ar_limits;
