/* One end of a connection: a QP with its CQs and buffer, and what it knows of the other end. */
#pragma once

#include "buffer.h"

#define GRH_SIZE 40
#define MAX_SGE 4
#define MAX_INLINE 128
#define DEPTH 64

/* Whatever is left out gets a usual value. */
struct end_options {
    enum ibv_qp_type type; /* RC */
    size_t size;           /* of the buffer: 64 KiB */
    uint32_t depth;        /* of each queue: DEPTH */
    uint32_t sge;          /* MAX_SGE */
    uint64_t more_ops;     /* IBV_QP_EX_WITH_* flags beyond the basic ones of the type */
    uint32_t create_flags;
    unsigned more_access; /* of the QP, beside REMOTE_ACCESS */
    unsigned denied_access;
    bool signal_all;
    bool impatient; /* soon gives up on a peer that does not answer */
    bool one_rnr_retry;
    /* Objects to use in place of new ones. */
    struct buffer *buffer;
    struct ibv_cq *send_cq;
    struct ibv_cq *recv_cq;
    struct ibv_srq *srq;
    struct ibv_xrcd *xrcd;
    struct ibv_comp_channel *channel;
};

struct end {
    struct end_options options;
    struct ibv_qp *qp;
    struct ibv_qp_ex *qp_ex; /* set if requests go through ibv_wr_* */
    struct ibv_qp_cap cap;
    struct ibv_cq *send_cq;
    struct ibv_cq *recv_cq;
    struct ibv_ah *ah;
    struct buffer *buffer;
    struct address self;
    struct address peer;
    size_t header; /* bytes in front of each received message */
};

/* An end in RESET. */
#define NEW_END(...) AT(new_end((struct end_options){__VA_ARGS__}))
/* An end in RTS, connected to the one that the peer makes at the same time. */
#define CONNECT(...) AT(connect_end(NEW_END(__VA_ARGS__)))

struct ibv_cq *new_cq(uint32_t depth, struct ibv_comp_channel *channel);
struct ibv_srq *new_srq(uint32_t depth);
struct end *new_end(struct end_options options);
struct end *connect_end(struct end *end);
/* Connects two ends of this process, or an end to itself. */
void join_ends(struct end *one, struct end *other);
/* Takes both ends through RESET and back to RTS. */
void reconnect(struct end *end);
void swap_addresses(struct end *end);
/* Tells the peer to aim at other memory from now on, and learns the same from it. */
void share(struct end *end, struct remote memory);

struct ibv_ah_attr path_to(const struct address *address);
/* Fills in a move to INIT, RTR or RTS, and returns the mask of just what it requires. */
int transition(const struct end *end, enum ibv_qp_state state, struct ibv_qp_attr *attr);
/* Moves the QP on, through the states that lie between, to INIT, RTR or RTS. */
void advance(struct end *end, enum ibv_qp_state state);
int set_state(struct end *end, enum ibv_qp_state state);
struct ibv_qp_attr query_qp(struct ibv_qp *qp, int mask);
enum ibv_qp_state state_of(const struct end *end);
