/* One end of a connection: a QP, its CQs, and registered memory that is cut into slots. */
#pragma once

#include "harness/qp.h"
#include "peer.h"
#include "twins.h"

enum {
    WORDS = 32,
    LAST_WORD = WORDS - 1,
    SLOTS = 1024,
    INBOX = 16, /* receives take this slot and those after it; the lower ones are for requests */
};

struct message {
    uint64_t words[WORDS];
};

/* What is left 0 is RC, or is roomy. */
struct plan {
    enum ibv_qp_type type;
    struct ibv_qp_cap cap;
    int send_cq_size;
    bool has_one_cq;
    bool has_channel; /* for the send CQ */
    unsigned int more_access;
};

struct end {
    struct plan plan;
    struct ibv_context *context;
    struct ibv_port_attr port;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *send_cq;
    struct ibv_cq *receive_cq;
    struct ibv_qp *qp;
    struct ibv_ah *ah;
    struct ibv_mr *mr;
    struct message *slots;
    struct address peer;
};

/* A request's wr_id is its slot. */
struct request {
    enum ibv_wr_opcode opcode;
    uint32_t slot;
    uint32_t remote_slot;
    uint32_t length; /* 0 for a whole slot, or for an atomic's word. An atomic adds 1. */
    unsigned int flags;
    bool is_unsignalled;
    uint32_t imm_data;
    struct ibv_qp *qp; /* if not the end's own */
};

/* Both processes call these together. */
struct end open_end(struct plan plan);
void close_end(struct end *end);
/* Another QP, connected to the peer's next one. The caller destroys it. */
struct ibv_qp *connect_qp(struct end *end);

struct ibv_sge sge_of(const struct end *end, const void *data, uint32_t length);
void post_wr(struct ibv_qp *qp, struct ibv_send_wr wr);
void post(const struct end *end, struct request request);
void post_send(const struct end *end, uint32_t slot);
void post_receive_into(struct ibv_qp *qp, struct ibv_sge sge, uint64_t wr_id);
void post_receive(const struct end *end, uint32_t slot);

/* The next completion, whatever its status. */
struct ibv_wc await_any(struct ibv_cq *cq, uint32_t limit_ms);
/* These fail unless the completions are successes. */
bool poll_one(struct ibv_cq *cq, struct ibv_wc *wc);
struct ibv_wc await_one(struct ibv_cq *cq);
void await_sent(const struct end *end, uint32_t count);

void fill(struct message *message, uint32_t number);
void expect_message(const struct message *message, uint32_t number);
