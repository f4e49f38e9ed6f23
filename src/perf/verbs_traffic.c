/* The timed loops for sends, writes, reads and atomics. */
#include <endian.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <string.h>

#include "perf/pattern.h"
#include "perf/worker.h"

#define BATCH 32
#define SPINS_PER_YIELD 4096
#define NAP_MS 20
#define STRAGGLER_NS (100 * AR_MS) /* how long an unreliable message is waited for */

/* What the loops keep at hand. */
struct run {
    struct ar_worker *worker;
    struct ibv_send_wr request;
    struct ibv_sge piece;
    unsigned int flags;
    bool verify;
    bool ping_pong;
    bool armed;
    uint32_t spins;
    uint64_t received;
    uint64_t completed;
    uint64_t held_receive; /* of a ping: it is posted again after the answer */
    uint64_t give_up_ns;
};

static uint64_t key_of(const struct ar_lane *lane, uint64_t number)
{
    return (uint64_t)lane->index << 32 | (uint32_t)number;
}

static size_t slot_of(const struct ar_perf_options *options, const struct ar_lane *lane,
                      uint64_t number)
{
    return options->latency ? 0 : lane->index * options->depth + number % options->depth;
}

/* The last byte of a write-lat message. It is never zero, nor the same twice in a row. */
static uint8_t marker_of(uint64_t number)
{
    return (uint8_t)(number << 1 | 1);
}

static enum ibv_wr_opcode opcode_of(const struct ar_perf_options *options)
{
    switch (options->operation) {
    case AR_PERF_WRITE:
        return IBV_WR_RDMA_WRITE;
    case AR_PERF_READ:
        return IBV_WR_RDMA_READ;
    case AR_PERF_ATOMIC:
        return options->compare_swap ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD;
    default:
        /* The number goes along, since an unreliable transport may drop messages. */
        return options->verify ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    }
}

static struct run begin_run(struct ar_worker *worker)
{
    const struct ar_perf_options *options = worker->options;
    struct run run = {
        .worker = worker,
        .request = {.num_sge = worker->size != 0, .opcode = opcode_of(options)},
        .piece = {(uintptr_t)worker->out, worker->size, worker->memory->lkey},
        .flags = worker->size && worker->size <= worker->max_inline ? IBV_SEND_INLINE : 0,
        .verify = options->verify,
        .ping_pong = ar_perf_is_ping_pong(options),
    };

    run.request.wr.rdma.remote_addr = worker->peer_address;
    run.request.wr.rdma.rkey = worker->peer_rkey;
    return run;
}

/* Points the request at its own slot, and fills or clears that. */
AR_NOINLINE static void prepare_verified(struct run *run, const struct ar_lane *lane)
{
    const struct ar_worker *worker = run->worker;
    const struct ar_perf_options *options = worker->options;
    const size_t offset = slot_of(options, lane, lane->posted) * worker->stride;
    const bool has_marker = run->ping_pong && options->operation == AR_PERF_WRITE;

    run->piece.addr = (uintptr_t)worker->out + offset;
    run->request.imm_data = htobe32((uint32_t)lane->posted);
    run->request.wr.rdma.remote_addr = worker->peer_address + offset;
    if (options->operation <= AR_PERF_WRITE)
        ar_pattern_fill(worker->out + offset, worker->size - has_marker,
                        key_of(lane, lane->posted));
    else
        memset(worker->out + offset, 0xff, worker->size);
}

/* Each QP has a word of its own, which counts its requests. */
static void aim_atomic(struct run *run, const struct ar_lane *lane)
{
    const struct ar_worker *worker = run->worker;

    run->request.wr.atomic.remote_addr = worker->peer_address + lane->index * worker->stride;
    run->request.wr.atomic.rkey = worker->peer_rkey;
    run->request.wr.atomic.compare_add = worker->options->compare_swap ? lane->posted : 1;
    run->request.wr.atomic.swap = lane->posted + 1;
}

static int post_extended(const struct run *run, const struct ar_lane *lane)
{
    const struct ibv_send_wr *request = &run->request;
    struct ibv_qp_ex *qp = lane->extended;

    ibv_wr_start(qp);
    qp->wr_id = request->wr_id;
    qp->wr_flags = request->send_flags; /* some providers want IBV_SEND_INLINE here too */
    if (request->opcode == IBV_WR_SEND)
        ibv_wr_send(qp);
    else if (request->opcode == IBV_WR_RDMA_WRITE)
        ibv_wr_rdma_write(qp, request->wr.rdma.rkey, request->wr.rdma.remote_addr);
    else if (request->opcode == IBV_WR_RDMA_READ)
        ibv_wr_rdma_read(qp, request->wr.rdma.rkey, request->wr.rdma.remote_addr);
    else if (request->opcode == IBV_WR_SEND_WITH_IMM)
        ibv_wr_send_imm(qp, request->imm_data);
    else if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        ibv_wr_atomic_fetch_add(qp, request->wr.atomic.rkey, request->wr.atomic.remote_addr, 1);
    else
        ibv_wr_atomic_cmp_swp(qp, request->wr.atomic.rkey, request->wr.atomic.remote_addr,
                              request->wr.atomic.compare_add, request->wr.atomic.swap);
    if (lane->ah)
        ibv_wr_set_ud_addr(qp, lane->ah, lane->peer_qp_number, lane->peer_qkey);
    if (run->flags & IBV_SEND_INLINE)
        ibv_wr_set_inline_data(qp, (void *)(uintptr_t)run->piece.addr, run->piece.length);
    else if (request->num_sge)
        ibv_wr_set_sge(qp, run->piece.lkey, run->piece.addr, run->piece.length);
    else
        ibv_wr_set_sge_list(qp, 0, &run->piece);
    return ibv_wr_complete(qp);
}

/* A request's wr_id has its lane in the upper half, and the lane's count in the lower. */
AR_INLINE void post(struct run *run, struct ar_lane *lane, bool signalled)
{
    struct ibv_send_wr *request = &run->request;
    struct ibv_send_wr *refused;

    if (ar_unlikely(run->verify))
        prepare_verified(run, lane);
    if (request->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
        aim_atomic(run, lane);
    } else if (lane->ah) {
        request->wr.ud.ah = lane->ah;
        request->wr.ud.remote_qpn = lane->peer_qp_number;
        request->wr.ud.remote_qkey = lane->peer_qkey;
    }
    request->wr_id = key_of(lane, ++lane->posted);
    request->send_flags = run->flags | (signalled ? IBV_SEND_SIGNALED : 0);

    const int status =
        lane->extended ? post_extended(run, lane) : ibv_post_send(lane->qp, request, &refused);

    if (ar_unlikely(status)) {
        ar_set_system_message(status, "cannot post a request");
        ar_worker_fail(run->worker, "%s", anyrdma_error_message());
    }
}

/* Checks what the reads or atomics from `lane->completed` on have fetched. */
AR_NOINLINE static void verify_fetched(struct ar_worker *worker, const struct ar_lane *lane,
                                       uint32_t count)
{
    const struct ar_perf_options *options = worker->options;

    for (uint64_t number = lane->completed; number < lane->completed + count; number++) {
        const size_t slot = slot_of(options, lane, number);
        const uint8_t *bytes = worker->out + slot * worker->stride;
        uint64_t value;

        if (options->operation == AR_PERF_READ)
            ar_worker_verify(worker, bytes, worker->size, slot);
        if (options->operation != AR_PERF_ATOMIC)
            continue;
        memcpy(&value, bytes, sizeof(value));
        /* Some adapters deliver the result in network byte order. */
        if (value != number && be64toh(value) != number)
            ar_worker_fail(worker, "verification failed: atomic %" PRIu64 " found %" PRIu64, number,
                           value);
    }
}

AR_NOINLINE static void verify_received(struct ar_worker *worker, const struct ibv_wc *completion)
{
    const struct ar_perf_options *options = worker->options;
    const size_t header = options->transport == AR_PERF_UD ? AR_GRH_SIZE : 0;
    const uint32_t number = be32toh(completion->imm_data);
    struct ar_lane *lane = worker->lanes;

    while (lane->qp->qp_num != completion->qp_num) {
        if (++lane == worker->lanes + options->qps)
            ar_worker_fail(worker, "verification failed: a message came to an unknown QP");
    }
    if (options->transport == AR_PERF_RC &&
        (number != (uint32_t)lane->received++ || completion->byte_len != worker->size))
        ar_worker_fail(worker, "verification failed: message %u is out of order, or has %u bytes",
                       number, completion->byte_len);
    ar_worker_verify(worker, worker->in + (uint32_t)completion->wr_id * worker->stride + header,
                     completion->byte_len - header, key_of(lane, number));
}

AR_INLINE void post_receive(struct ar_worker *worker, uint64_t wr_id)
{
    if (ar_unlikely(ar_worker_post_receive(worker, wr_id)))
        ar_worker_fail(worker, "%s", anyrdma_error_message());
}

AR_INLINE void take(struct run *run, const struct ibv_wc *completion)
{
    struct ar_worker *worker = run->worker;

    if (ar_unlikely(completion->status != IBV_WC_SUCCESS))
        ar_worker_fail(worker, "a request failed: %s", ibv_wc_status_str(completion->status));
    if (completion->wr_id & AR_RECEIVE_TAG) {
        if (ar_unlikely(run->verify))
            verify_received(worker, completion);
        run->received++;
        if (run->ping_pong)
            run->held_receive = completion->wr_id;
        else
            post_receive(worker, completion->wr_id);
        return;
    }

    struct ar_lane *lane = &worker->lanes[completion->wr_id >> 32];
    const uint32_t count = (uint32_t)(completion->wr_id - lane->completed);

    if (ar_unlikely(run->verify))
        verify_fetched(worker, lane, count);
    lane->completed += count;
    run->completed += count;
}

static int poll_extended(const struct run *run, struct ibv_wc completions[static BATCH])
{
    struct ibv_cq_ex *cq = run->worker->domain.extended_cq;
    int status = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});
    int count = 0;

    if (status)
        return status == ENOENT ? 0 : -1;
    do {
        struct ibv_wc *completion = &completions[count++];

        completion->wr_id = cq->wr_id;
        completion->status = cq->status;
        if (run->verify && cq->status == IBV_WC_SUCCESS && cq->wr_id & AR_RECEIVE_TAG) {
            completion->byte_len = ibv_wc_read_byte_len(cq);
            completion->imm_data = ibv_wc_read_imm_data(cq);
            completion->qp_num = ibv_wc_read_qp_num(cq);
        }
    } while (count < BATCH && (status = ibv_next_poll(cq)) == 0);
    ibv_end_poll(cq);
    return status && status != ENOENT ? -1 : count;
}

AR_INLINE bool poll_once(struct run *run)
{
    struct ar_worker *worker = run->worker;
    struct ibv_wc completions[BATCH];
    const int count = worker->options->extended_poll
                          ? poll_extended(run, completions)
                          : ibv_poll_cq(worker->domain.cq, BATCH, completions);

    if (ar_unlikely(count < 0))
        ar_worker_fail(worker, "cannot poll the CQ");
    for (int i = 0; i < count; i++)
        take(run, &completions[i]);
    return count > 0;
}

/* Arms the CQ, or sleeps if a poll since the arming has found nothing. */
static void wait_for_event(struct run *run)
{
    const struct ar_domain *domain = &run->worker->domain;

    if (!run->armed && ar_domain_arm(domain))
        ar_worker_fail(run->worker, "%s", anyrdma_error_message());
    run->armed = !run->armed ||
                 poll(&(struct pollfd){.fd = domain->events->fd, .events = POLLIN}, 1, NAP_MS) == 0;
}

/* With fewer CPUs than threads, the peer may be waiting for this one. */
AR_INLINE void spin(struct run *run)
{
    if (ar_unlikely(++run->spins == SPINS_PER_YIELD)) {
        run->spins = 0;
        sched_yield();
    }
}

AR_INLINE bool advance(struct run *run)
{
    if (poll_once(run)) {
        run->spins = 0;
        return true;
    }
    if (run->worker->domain.events)
        wait_for_event(run);
    else
        spin(run);
    return false;
}

/* Whether an idle server's phase is over. */
AR_INLINE bool is_finished(struct run *run)
{
    const struct ar_worker *worker = run->worker;

    /* Pairs with the main thread's store, which follows that of `expected`. */
    if (!ar_load_acquire(&worker->stop))
        return false;
    if (run->received >= ar_load_relaxed(&worker->expected))
        return true;
    if (!run->give_up_ns)
        run->give_up_ns = ar_now_ns() + (worker->options->transport == AR_PERF_RC
                                             ? worker->options->timeout_ms * AR_MS
                                             : STRAGGLER_NS);
    return ar_now_ns() > run->give_up_ns;
}

AR_INLINE struct ar_lane *take_turn(struct ar_worker *worker)
{
    struct ar_lane *lane = &worker->lanes[worker->next_lane];

    if (++worker->next_lane == worker->options->qps)
        worker->next_lane = 0;
    return lane;
}

/* One stroke of a ping-pong. Whatever can wait comes after the post, while the message travels. */
AR_INLINE void strike(struct run *run, struct ar_lane *lane, uint64_t number)
{
    struct ar_worker *worker = run->worker;
    const struct ar_perf_options *options = worker->options;
    const bool is_write = options->operation == AR_PERF_WRITE;
    /* A passive end polls for its own write only, straight after posting it. */
    const bool passive = is_write && !options->polling_target;
    const bool signalled = passive || lane->posted + 1 - lane->signalled >= options->signal_every;

    if (is_write)
        worker->out[worker->size - 1] = marker_of(number);
    while (lane->posted - lane->completed == options->depth)
        advance(run);
    post(run, lane, signalled);
    if (signalled)
        lane->signalled = lane->posted;
    if (run->held_receive)
        post_receive(worker, run->held_receive);
    run->held_receive = 0;
    while (passive && lane->completed != lane->posted)
        advance(run);
}

/* Waits for the peer's stroke `number`. False if the server's phase ends first. */
AR_INLINE bool await_stroke(struct run *run, struct ar_lane *lane, uint64_t number)
{
    struct ar_worker *worker = run->worker;
    const struct ar_perf_options *options = worker->options;

    if (options->operation == AR_PERF_SEND) {
        while (run->received <= number) {
            if (!advance(run) && !worker->is_client && is_finished(run))
                return false;
        }
        return true;
    }
    while (__atomic_load_n(&worker->in[worker->size - 1], __ATOMIC_ACQUIRE) != marker_of(number)) {
        if (options->polling_target)
            poll_once(run);
        spin(run);
        if (!worker->is_client && is_finished(run))
            return false;
    }
    run->spins = 0;
    run->received++;
    if (ar_unlikely(run->verify))
        ar_worker_verify(worker, worker->in, worker->size - 1, key_of(lane, lane->received++));
    return true;
}

static void ping(struct run *run)
{
    struct ar_worker *worker = run->worker;
    struct ar_lane *lane = take_turn(worker);
    uint64_t before = ar_ticks();

    strike(run, lane, 0);
    for (uint64_t number = 0, more = true; more; number++) {
        more = ar_worker_goes_on(worker, number + 1);
        await_stroke(run, lane, number);

        const uint64_t now = ar_ticks();

        if (more) {
            lane = take_turn(worker);
            strike(run, lane, number + 1);
        }
        ar_histogram_add(worker->histogram, now - before);
        before = now;
        ar_store_relaxed(&worker->messages, number + 1);
    }
    if (run->held_receive)
        post_receive(worker, run->held_receive);
}

static void pong(struct run *run)
{
    struct ar_worker *worker = run->worker;

    for (uint64_t number = 0; await_stroke(run, &worker->lanes[worker->next_lane], number);
         number++)
        strike(run, take_turn(worker), number);
}

static void time_round_trips(struct run *run)
{
    struct ar_worker *worker = run->worker;
    uint64_t before = ar_ticks();

    do {
        struct ar_lane *lane = take_turn(worker);

        post(run, lane, true);
        while (lane->completed != lane->posted)
            advance(run);

        const uint64_t now = ar_ticks();

        ar_histogram_add(worker->histogram, now - before);
        before = now;
        ar_store_relaxed(&worker->messages, run->completed);
    } while (ar_worker_goes_on(worker, run->completed));
}

/* Requests go in batches of one QP, of which the last is signalled. */
static void stream(struct run *run)
{
    struct ar_worker *worker = run->worker;
    const uint64_t depth = worker->options->depth;
    uint64_t posted = 0;

    do {
        struct ar_lane *lane = take_turn(worker);
        const uint64_t batch = ar_min(worker->options->signal_every, worker->limit - posted);

        while (lane->posted - lane->completed + batch > depth)
            advance(run);
        for (uint64_t i = 1; i <= batch; i++)
            post(run, lane, i == batch);
        posted += batch;
        ar_store_relaxed(&worker->messages, run->completed);
    } while (ar_worker_goes_on(worker, posted));
    while (run->completed < posted) {
        advance(run);
        ar_store_relaxed(&worker->messages, run->completed);
    }
}

static void absorb(struct run *run)
{
    while (advance(run) || !is_finished(run))
        continue;
}

void ar_verbs_run(struct ar_worker *worker)
{
    struct run run = begin_run(worker);

    run.request.sg_list = &run.piece;
    if (worker->is_client) {
        (run.ping_pong ? ping : worker->options->latency ? time_round_trips : stream)(&run);
        return;
    }
    (run.ping_pong ? pong : absorb)(&run);
    ar_store_relaxed(&worker->messages, run.received);
}

void ar_verbs_prepare(struct ar_worker *worker)
{
    const struct ar_perf_options *options = worker->options;

    if (options->operation == AR_PERF_WRITE && options->latency)
        worker->in[worker->size - 1] = 0;
    if (options->operation != AR_PERF_READ || !options->verify || worker->is_client)
        return;
    for (size_t slot = 0; slot < worker->in_slots; slot++)
        ar_pattern_fill(worker->in + slot * worker->stride, worker->size, slot);
}

int ar_verbs_verify_writes(const struct ar_worker *worker, struct ar_lane *lane, uint64_t posted)
{
    const uint64_t depth = worker->options->depth;
    /* A UC write completes when it has left, so the last ones may still be on their way. */
    const uint64_t give_up_ns =
        ar_now_ns() + (worker->options->transport == AR_PERF_UC ? 20 * STRAGGLER_NS : 0);

    for (uint64_t number = posted - ar_min(depth, posted - lane->received); number < posted;) {
        const uint8_t *bytes = worker->in + slot_of(worker->options, lane, number) * worker->stride;
        const size_t offset = ar_pattern_check(bytes, worker->size, key_of(lane, number));

        if (offset == worker->size)
            number++;
        else if (ar_now_ns() >= give_up_ns)
            return ar_fail(EIO, "verification failed at byte %zu of write %" PRIu64, offset,
                           number);
        else
            poll(NULL, 0, 1);
    }
    lane->received = posted;
    return 0;
}
