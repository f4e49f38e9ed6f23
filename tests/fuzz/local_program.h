/*
 * The program whose peer is corrupt: two QPs on one engine, used through the verbs. It checks each
 * completion. Its regions lie between inaccessible pages, so a stray access faults.
 */
#pragma once

#include "core/device/engine.h"

enum {
    PROGRAM_QPS = 2, /* QP i is connected to the peer's QP i */
    PROGRAM_REGION_BYTES = 1 << 16,
    PROGRAM_QKEY = 0x1234,
};

/* Of the first QP. The second is RC. */
enum program_kind {
    PROGRAM_RC,
    PROGRAM_UC,
    PROGRAM_UD,
    PROGRAM_XRC_SEND,
    PROGRAM_XRC_RECV,
    PROGRAM_TAG_MATCHING,
    PROGRAM_KINDS,
};

extern struct program {
    struct ibv_qp *qps[PROGRAM_QPS];
    struct ibv_mr *readable; /* the addresses of both start at 0 */
    struct ibv_mr *writable;
    uint32_t srq_number;
} program;

void program_open(enum program_kind kind, uint8_t rnr_retry);
/* Once the peer has ended: every request must complete, and every object be destroyed. */
void program_close(void);

struct ar_engine *program_engine(void);
void program_reconnect(size_t qp);
/* Takes the opcode, the flags and the remote address from `wr`. */
void program_post_send(size_t qp, struct ibv_send_wr wr, uint32_t length);
void program_post_receive(size_t qp, uint32_t length);
void program_add_tag(uint64_t tag, uint32_t length);
void program_poll(void);
/* Lets time pass, and does what the progress thread would. */
void program_wait(uint64_t time_ns);
