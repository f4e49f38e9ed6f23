/*
 * One thread's queues and memory, and its part in a phase: one stretch of traffic at one size.
 * The client's workers start every exchange, and the server's answer or absorb it.
 */
#pragma once

#include <anyrdma/anyrdma.h>
#include <pthread.h>

#include "kit/domain.h"
#include "perf/histogram.h"
#include "perf/options.h"

#define AR_GRH_SIZE 40
#define AR_RECEIVE_TAG (UINT64_C(1) << 63) /* in a wr_id, above the lane's index */

/* A QP. Its counts run on from phase to phase. */
struct ar_lane {
    struct ibv_qp *qp;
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
    char failure[AR_MESSAGE_SIZE];
    struct ar_histogram *histogram;

    struct ar_domain domain;
    struct ibv_srq *srq;
    struct ar_lane *lanes;
    size_t next_lane; /* of a latency test */
    struct anyrdma_channel *channel;
    uint32_t max_inline;
    uint32_t mtu; /* in bytes */

    /*
     * Slots of `stride` bytes. Requests use the `out` ones, receives and the peer's requests the
     * `in` ones. There is one of each unless --verify needs one for everything under way.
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
int ar_worker_learn_path(struct ar_worker *worker, struct ar_lane *lane,
                         const struct anyrdma_connection *connection);
int ar_worker_post_receive(struct ar_worker *worker, uint64_t wr_id);
void ar_worker_destroy(struct ar_worker *worker);

/* For the worker's own thread: records why, and ends the thread. */
AR_PRINTF(2, 3)
AR_COLD _Noreturn void ar_worker_fail(struct ar_worker *worker, const char *format, ...);
void ar_worker_verify(struct ar_worker *worker, const void *bytes, size_t length, uint64_t key);

/* Starts the thread, on `cpu` unless that is AR_PERF_AUTO. */
int ar_worker_start(struct ar_worker *worker, uint64_t cpu);

/* Readies the memory for a phase of `size`, before the peer can touch it. */
void ar_verbs_prepare(struct ar_worker *worker);
void ar_verbs_run(struct ar_worker *worker);
void ar_channel_run(struct ar_worker *worker);

/* After a phase of write-bw, checks the last write to each slot. `posted` is the peer's count. */
int ar_verbs_verify_writes(const struct ar_worker *worker, struct ar_lane *lane, uint64_t posted);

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
