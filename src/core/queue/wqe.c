#include "core/queue/wqe.h"

enum {
    RELIABLE = 1 << IBV_QPT_RC | 1 << IBV_QPT_XRC_SEND,
    CONNECTED = RELIABLE | 1 << IBV_QPT_UC,
    ANY = CONNECTED | 1 << IBV_QPT_UD,
    WITH_FLUSH = 1 << 11,
    WITH_ATOMIC_WRITE = 1 << 12,
};

const struct ar_opcode ar_opcodes[AR_WR_OPCODE_COUNT] = {
    [IBV_WR_RDMA_WRITE] = {"RDMA write", AR_OP_WRITES, IBV_WC_RDMA_WRITE, CONNECTED,
                           IBV_QP_EX_WITH_RDMA_WRITE},
    [IBV_WR_RDMA_WRITE_WITH_IMM] = {"RDMA write with immediate", AR_OP_WRITES | AR_OP_IMM,
                                    IBV_WC_RDMA_WRITE, CONNECTED,
                                    IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM},
    [IBV_WR_SEND] = {"send", AR_OP_SENDS, IBV_WC_SEND, ANY, IBV_QP_EX_WITH_SEND},
    [IBV_WR_SEND_WITH_IMM] = {"send with immediate", AR_OP_SENDS | AR_OP_IMM, IBV_WC_SEND, ANY,
                              IBV_QP_EX_WITH_SEND_WITH_IMM},
    [IBV_WR_RDMA_READ] = {"RDMA read", AR_OP_READS, IBV_WC_RDMA_READ, RELIABLE,
                          IBV_QP_EX_WITH_RDMA_READ},
    [IBV_WR_ATOMIC_CMP_AND_SWP] = {"compare and swap", AR_OP_ATOMIC, IBV_WC_COMP_SWAP, RELIABLE,
                                   IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP},
    [IBV_WR_ATOMIC_FETCH_AND_ADD] = {"fetch and add", AR_OP_ATOMIC, IBV_WC_FETCH_ADD, RELIABLE,
                                     IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD},
    [IBV_WR_LOCAL_INV] = {"local invalidate", AR_OP_LOCAL, IBV_WC_LOCAL_INV, CONNECTED,
                          IBV_QP_EX_WITH_LOCAL_INV},
    [IBV_WR_BIND_MW] = {"window bind", AR_OP_LOCAL, IBV_WC_BIND_MW, CONNECTED,
                        IBV_QP_EX_WITH_BIND_MW},
    [IBV_WR_SEND_WITH_INV] = {"send with invalidate", AR_OP_SENDS | AR_OP_INVALIDATES, IBV_WC_SEND,
                              RELIABLE, IBV_QP_EX_WITH_SEND_WITH_INV},
    [AR_WR_FLUSH] = {"flush", 0, AR_WC_FLUSH, RELIABLE, WITH_FLUSH},
    [AR_WR_ATOMIC_WRITE] = {"atomic write", 0, AR_WC_ATOMIC_WRITE, RELIABLE, WITH_ATOMIC_WRITE},
};
