/* Opening the device and taking a QP to RTS by public verbs, for every test and benchmark. */
#pragma once

#include <infiniband/verbs.h>

#define PORT 1
#define QKEY 0x1ee7c0de
#define BAD_KEY 0x7fabcd01
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define FULL_ACCESS (IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)

/* What a peer needs to know of a buffer. */
struct remote {
    uint64_t addr;
    uint64_t seed;
    uint64_t rkey;
};

/* What a peer needs to know of a QP. */
struct address {
    union ibv_gid gid;
    uint32_t lid;
    uint32_t qp_num;
    uint32_t psn;
    uint32_t srq_num;
    struct remote memory;
};

/* Opens anyrdma0, or the device that VERBS_TEST_DEVICE names. */
struct ibv_context *open_test_device(void);

/* With a GRH if the port's link layer needs one. */
struct ibv_ah_attr path_from(const struct ibv_port_attr *port, uint8_t gid_index,
                             const struct address *peer);

/* Every attribute of the moves to INIT, RTR and RTS. A test changes those that it is about. */
struct ibv_qp_attr usual_qp_attr(const struct ibv_port_attr *port, uint8_t gid_index,
                                 uint32_t own_psn, const struct address *peer);

/* The mask of just what a move to INIT, RTR or RTS requires. */
int required_mask(enum ibv_qp_type type, enum ibv_qp_state state);

/* Moves a QP from `from`, through the states that lie between, to `to`. */
void move_qp_up(struct ibv_qp *qp, struct ibv_qp_attr attr, enum ibv_qp_state from,
                enum ibv_qp_state to);

static inline void bring_up(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
    move_qp_up(qp, attr, IBV_QPS_RESET, IBV_QPS_RTS);
}
