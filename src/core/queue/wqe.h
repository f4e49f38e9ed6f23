/* A send request as the send queue holds it, and what each opcode implies. */
#pragma once

#include "core/device/verbs.h"
#include "core/host/address.h"

struct ar_bind {
    uint32_t window_key; /* any key of the window's slot */
    uint32_t region_key; /* 0 to unbind a type 1 window */
    uint64_t address;
    uint64_t length;
    uint32_t access;
    bool type_1;
};

/* In a request's flags: it has inline data, and is not in AR_COUNT_INLINE_REQUESTS yet. */
#define AR_SEND_UNCOUNTED 0x80

/* A send request. Its gather list, or its inline data, follows it. */
struct ar_wqe {
    uint64_t wr_id;
    uint8_t opcode; /* enum ibv_wr_opcode */
    uint8_t flags;  /* enum ibv_send_flags */
    uint16_t sge_count;
    uint32_t length;
    uint64_t remote_address;
    uint32_t rkey;   /* also a datagram's Q_Key, and a window's new key */
    uint32_t imm;    /* in network order; or, in host order, the key to invalidate */
    uint32_t target; /* a datagram's QP, or the XRC SRQ */
    /* Local: its first record's position. RoCE: its first PSN, and the rd_atomics before it. */
    uint64_t link_scratch[2];
    union {
        struct {
            uint64_t compare_add;
            uint64_t swap;
        } atomic;
        struct {
            uint32_t length;
            uint8_t placement; /* 1: global, 2: persistent */
            uint8_t level;     /* 0: the range, 1: the whole region */
        } flush;
        struct ar_address address;
        struct ar_bind bind;
    };
    struct ibv_sge sges[];
};

enum ar_opcode_trait {
    AR_OP_SENDS = 1 << 0,  /* the data goes into a receive */
    AR_OP_WRITES = 1 << 1, /* the data goes to a remote address */
    AR_OP_READS = 1 << 2,
    AR_OP_ATOMIC = 1 << 3,
    AR_OP_IMM = 1 << 4,
    AR_OP_INVALIDATES = 1 << 5,
    AR_OP_LOCAL = 1 << 6, /* never reaches a link */
    /* An atomic write (its eight bytes are the buffer) and a flush have none of these. */
    AR_OP_RD_ATOMIC = AR_OP_READS | AR_OP_ATOMIC,
};

struct ar_opcode {
    const char *name;
    uint8_t traits;
    uint8_t wc_opcode;
    uint16_t transports; /* a bit for each enum ibv_qp_type */
    uint32_t ops_flag;   /* its IBV_QP_EX_WITH_* */
};

enum {
    AR_ON_RELIABLE = 1 << IBV_QPT_RC | 1 << IBV_QPT_XRC_SEND,
    AR_ON_CONNECTED = AR_ON_RELIABLE | 1 << IBV_QPT_UC,
    AR_ON_ANY = AR_ON_CONNECTED | 1 << IBV_QPT_UD,
    AR_QP_EX_WITH_FLUSH = 1 << 11,
    AR_QP_EX_WITH_ATOMIC_WRITE = 1 << 12,
};

/* Here, so that the row of a constant opcode costs no load. */
static const struct ar_opcode ar_opcodes[AR_WR_OPCODE_COUNT] = {
    [IBV_WR_RDMA_WRITE] = {"RDMA write", AR_OP_WRITES, IBV_WC_RDMA_WRITE, AR_ON_CONNECTED,
                           IBV_QP_EX_WITH_RDMA_WRITE},
    [IBV_WR_RDMA_WRITE_WITH_IMM] = {"RDMA write with immediate", AR_OP_WRITES | AR_OP_IMM,
                                    IBV_WC_RDMA_WRITE, AR_ON_CONNECTED,
                                    IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM},
    [IBV_WR_SEND] = {"send", AR_OP_SENDS, IBV_WC_SEND, AR_ON_ANY, IBV_QP_EX_WITH_SEND},
    [IBV_WR_SEND_WITH_IMM] = {"send with immediate", AR_OP_SENDS | AR_OP_IMM, IBV_WC_SEND,
                              AR_ON_ANY, IBV_QP_EX_WITH_SEND_WITH_IMM},
    [IBV_WR_RDMA_READ] = {"RDMA read", AR_OP_READS, IBV_WC_RDMA_READ, AR_ON_RELIABLE,
                          IBV_QP_EX_WITH_RDMA_READ},
    [IBV_WR_ATOMIC_CMP_AND_SWP] = {"compare and swap", AR_OP_ATOMIC, IBV_WC_COMP_SWAP,
                                   AR_ON_RELIABLE, IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP},
    [IBV_WR_ATOMIC_FETCH_AND_ADD] = {"fetch and add", AR_OP_ATOMIC, IBV_WC_FETCH_ADD,
                                     AR_ON_RELIABLE, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD},
    [IBV_WR_LOCAL_INV] = {"local invalidate", AR_OP_LOCAL, IBV_WC_LOCAL_INV, AR_ON_CONNECTED,
                          IBV_QP_EX_WITH_LOCAL_INV},
    [IBV_WR_BIND_MW] = {"window bind", AR_OP_LOCAL, IBV_WC_BIND_MW, AR_ON_CONNECTED,
                        IBV_QP_EX_WITH_BIND_MW},
    [IBV_WR_SEND_WITH_INV] = {"send with invalidate", AR_OP_SENDS | AR_OP_INVALIDATES, IBV_WC_SEND,
                              AR_ON_RELIABLE, IBV_QP_EX_WITH_SEND_WITH_INV},
    [AR_WR_FLUSH] = {"flush", 0, AR_WC_FLUSH, AR_ON_RELIABLE, AR_QP_EX_WITH_FLUSH},
    [AR_WR_ATOMIC_WRITE] = {"atomic write", 0, AR_WC_ATOMIC_WRITE, AR_ON_RELIABLE,
                            AR_QP_EX_WITH_ATOMIC_WRITE},
};

static inline uint8_t ar_wqe_traits(const struct ar_wqe *wqe)
{
    return ar_opcodes[wqe->opcode].traits;
}
