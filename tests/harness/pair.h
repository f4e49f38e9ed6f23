/* Two connected QPs in one process, for test programs that have a main() of their own. */
#pragma once

#include <stdbool.h>

#include "check.h"
#include "qp.h"

enum {
    BUFFER_BYTES = 1 << 16,
    INBOX = BUFFER_BYTES / 2, /* where receives and writes land */
};

struct pair {
    /* Set by pair_plan(), and open to change before pair_open(). */
    enum ibv_qp_type type;
    int cq_size;
    bool thread_domain;
    struct ibv_qp_attr attr[2];

    struct ibv_context *context;
    struct ibv_pd *plain_pd;
    struct ibv_td *td;
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    struct ibv_ah *ah;
    struct ibv_cq *cq[2];
    struct ibv_qp *qp[2];
    char *buffer;
};

/* Opens the device. */
void pair_plan(struct pair *pair, enum ibv_qp_type type);
void pair_open(struct pair *pair);
void pair_close(struct pair *pair);

/* A signalled request of QP 0, from the start of the buffer to its inbox. */
struct ibv_send_wr pair_request(const struct pair *pair, enum ibv_wr_opcode opcode,
                                struct ibv_sge *sge, uint32_t length);
int pair_post(const struct pair *pair, enum ibv_wr_opcode opcode, uint32_t length, uint64_t wr_id);
/* On QP 1. Receive `wr_id` has the place of that number in the inbox. */
void pair_receive(const struct pair *pair, uint32_t length, uint64_t wr_id);
struct ibv_wc pair_wait(const struct pair *pair, int side);
