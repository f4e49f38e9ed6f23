/*
 * One thread's queues and memory, and its part in a phase: one stretch of traffic at one size.
 * The client's workers start every exchange, and the server's answer or absorb it.
 */
#pragma once

#include <anyrdma/anyrdma.h>
#include <pthread.h>

#include "base/clock.h"
#include "perf/failure.h"
#include "perf/histogram.h"
#include "perf/options.h"

#define AR_GRH_SIZE 40
#define AR_RECEIVE_TAG (UINT64_C(1) << 63) /* in a wr_id, above the QP's index */

/* A QP, whose counts are not reset between phases. */
struct ar_perf_qp {
    struct ibv_qp *verbs;
    struct ibv_qp_ex *extended;
    uint64_t posted;
    uint64_t signalled; /* `posted` at the latest signalled request */
    uint64_t completed;
    uint64_t received;
    uint32_t index;
    uint32_t peer_qp_number; /* these three for UD */
    uint32_t peer_qkey;
    struct ibv_ah *ah;
};

struct ar_worker {
    /* Set before a phase. */
    _Alignas(2 * AR_CACHE_LINE) const struct ar_perf_options *options;
    bool is_client;
    uint32_t size;
    uint64_t limit; /* of the client's messages */

    /* Written during a phase, by the main thread. */
    _Atomic bool stop;
    _Atomic uint64_t expected; /* what `messages` should reach at the server */
    uint64_t peer_posted;      /* in all earlier phases */

    /* Written by the worker. */
    _Atomic uint64_t messages; /* in this phase: completed by the client, received by the server */
    _Atomic bool done;
    uint64_t start_ns;
    uint64_t end_ns;
    char failure[AR_PERF_MESSAGE_SIZE];
    struct ar_histogram *histogram;

    struct anyrdma_domain *domain;
    struct anyrdma_domain_info queues;
    struct ibv_srq *srq;
    struct ar_perf_qp *qps;
    size_t next_qp; /* of a latency test */
    struct anyrdma_channel *channel;
    enum ibv_wr_opcode opcode;
    uint32_t max_inline;
    uint32_t mtu; /* in bytes */

    /*
     * Slots of `stride` bytes. Requests use the `out` ones, receives and the peer's requests the
     * `in` ones. There is one of each, unless --verify needs one for each outstanding request.
     */
    struct anyrdma_pool *pool;
    struct anyrdma_buffer *memory;
    uint8_t *out;
    uint8_t *in;
    size_t stride;
    size_t in_slots;
    uint64_t peer_address; /* of its `in` slots */
    uint32_t peer_rkey;

    pthread_t thread;
    int done_fd; /* an eventfd that it writes to when it ends */
};

/* These report failure as the kit does. `worker` has its options, and is otherwise zeroed. */
int ar_worker_build(struct ar_worker *worker, struct anyrdma_port *port);
int ar_worker_finish_connecting(struct ar_worker *worker, struct ar_perf_qp *qp,
                                struct anyrdma_connection *connection);
int ar_worker_post_receive(struct ar_worker *worker, uint64_t wr_id);
void ar_worker_destroy(struct ar_worker *worker);

/* The rest are for the worker's own thread. */
void ar_worker_announce_end(struct ar_worker *worker);
/* Ends the thread, with its latest failure as the reason. */
AR_COLD _Noreturn void ar_worker_abort(struct ar_worker *worker);
#define ar_worker_fail(worker, ...) (ar_perf_set_failure(EIO, __VA_ARGS__), ar_worker_abort(worker))
void ar_worker_verify(struct ar_worker *worker, const void *bytes, size_t length, uint64_t key);

AR_INLINE void ar_worker_check(struct ar_worker *worker, int status)
{
    if (ar_unlikely(status < 0))
        ar_worker_abort(worker);
}

static inline bool ar_perf_is_ping_pong(const struct ar_perf_options *options)
{
    return options->latency && options->operation != AR_PERF_READ &&
           options->operation != AR_PERF_ATOMIC;
}

/* Whether the server's workers see each message, and so can count them. */
static inline bool ar_perf_server_counts(const struct ar_perf_options *options)
{
    return ar_perf_is_ping_pong(options) || options->operation == AR_PERF_SEND ||
           options->operation == AR_PERF_CHANNEL;
}

/* Whether the client goes on after `messages`. Every phase has at least one. */
AR_INLINE bool ar_worker_goes_on(const struct ar_worker *worker, uint64_t messages)
{
    return messages < worker->limit && !ar_load_relaxed(&worker->stop);
}
