/* The least verbs that a benchmark needs: one end of an RC connection, on anyrdma0. */
#pragma once

#include "bench.h"
#include "harness/qp.h"

struct bench_end {
    struct ibv_pd *pd;
    struct ibv_cq *cq; /* for both queues */
    struct ibv_mr *mr;
    struct ibv_qp *qp;
    struct address peer;
    /* For the QPs that are made from now on: */
    struct ibv_srq *srq;
    uint32_t max_inline;
    bool has_two_sges;
    uint64_t send_ops; /* IBV_QP_EX_WITH_* */
};

struct ibv_pd *bench_open_device(void);

/* A CQ and a region, for any number of QPs. Copy the result for each. */
struct bench_end bench_end_over(struct ibv_pd *pd, void *memory, size_t bytes);
/* Makes a QP, and joins it to that of a process that does the same at the socket's other end. */
void bench_connect_over(struct bench_end *end, uint32_t depth, int socket);

/* Makes a QP at each of two ends in this process, and joins them. */
void bench_connect_ends(struct bench_end ends[2], uint32_t depth);

/* Forks, and returns each process's end of a socket between them. */
int bench_fork_with_socket(pid_t *child);
/* Real programs have threads by the time they register memory. */
void bench_start_idle_thread(void);
/* Returns once the other process has called it too. */
void bench_meet(int socket);

/* Aimed at the start of the peer's region. */
struct ibv_send_wr bench_request(const struct bench_end *end, enum ibv_wr_opcode opcode,
                                 struct ibv_sge *sge, unsigned flags);
void bench_post_receive(const struct bench_end *end, uint32_t bytes);
void bench_post(const struct bench_end *end, enum ibv_wr_opcode opcode, uint32_t bytes,
                unsigned flags);
/* Takes up to `most` completions, which must be successes. */
int bench_poll(const struct bench_end *end, struct ibv_wc *completions, int most);
/* Polls until a message has come, and replaces the receive with one of `bytes`. */
void bench_await_receive(const struct bench_end *end, uint32_t bytes);
/* The same for a small message. */
void bench_await_message(const struct bench_end *end);

/* Small messages, to and fro. The end has a receive posted. */
void bench_ping(void *end);
void bench_pong(void *end);
