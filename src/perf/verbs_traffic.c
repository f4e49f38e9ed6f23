#include "perf/verbs_traffic.h"

#include <endian.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <string.h>

#include "perf/pattern.h"

#define BATCH 32
#define SPINS_PER_YIELD 4096
#define NAP_MS 20
#define LATE_MESSAGE_NS (100 * AR_MS) /* how long an unreliable message is waited for */

/* The state of a worker's loop during one phase. */
struct run {
    struct ar_worker *worker;
    struct ibv_send_wr wr;
    struct ibv_sge sge;
    unsigned int flags;
    bool verify;
    bool ping_pong;
    bool armed;
    uint32_t spins;
    uint64_t received;
    uint64_t completed;
    uint64_t held_receive; /* a wr_id, to post again after the reply */
    uint64_t give_up_ns;
};

static uint64_t key_of(const struct ar_perf_qp *qp, uint64_t number)
{
    return (uint64_t)qp->index << 32 | (uint32_t)number;
}

static size_t slot_of(const struct ar_perf_options *options, const struct ar_perf_qp *qp,
                      uint64_t number)
{
    return options->latency ? 0 : qp->index * options->depth + number % options->depth;
}

/* The last byte of a write-lat message. It is never zero, nor the same twice in a row. */
static uint8_t marker_of(uint64_t number)
{
    return (uint8_t)(number << 1 | 1);
}

/* Points the request at its own slot, and fills or clears that. */
AR_NOINLINE static void prepare_verified(struct run *run, const struct ar_perf_qp *qp)
{
    const struct ar_worker *worker = run->worker;
    const struct ar_perf_options *options = worker->options;
    const size_t offset = slot_of(options, qp, qp->posted) * worker->stride;
    const bool has_marker = run->ping_pong && options->operation == AR_PERF_WRITE;

    run->sge.addr = (uintptr_t)worker->out + offset;
    run->wr.imm_data = htobe32((uint32_t)qp->posted);
    run->wr.wr.rdma.remote_addr = worker->peer_address + offset;
    if (options->operation <= AR_PERF_WRITE)
        ar_pattern_fill(worker->out + offset, worker->size - has_marker, key_of(qp, qp->posted));
    else
        memset(worker->out + offset, 0xff, worker->size);
}

/* Each QP has a word of its own, which counts its requests. */
static void prepare_atomic(struct run *run, const struct ar_perf_qp *qp)
{
    const struct ar_worker *worker = run->worker;

    run->wr.wr.atomic.remote_addr = worker->peer_address + qp->index * worker->stride;
    run->wr.wr.atomic.rkey = worker->peer_rkey;
    run->wr.wr.atomic.compare_add = worker->options->compare_swap ? qp->posted : 1;
    run->wr.wr.atomic.swap = qp->posted + 1;
}

static int post_extended(const struct run *run, const struct ar_perf_qp *qp)
{
    const struct ibv_send_wr *wr = &run->wr;
    struct ibv_qp_ex *qpx = qp->extended;

    ibv_wr_start(qpx);
    qpx->wr_id = wr->wr_id;
    qpx->wr_flags = wr->send_flags; /* some providers want IBV_SEND_INLINE here too */
    if (wr->opcode == IBV_WR_SEND)
        ibv_wr_send(qpx);
    else if (wr->opcode == IBV_WR_RDMA_WRITE)
        ibv_wr_rdma_write(qpx, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
    else if (wr->opcode == IBV_WR_RDMA_READ)
        ibv_wr_rdma_read(qpx, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
    else if (wr->opcode == IBV_WR_SEND_WITH_IMM)
        ibv_wr_send_imm(qpx, wr->imm_data);
    else if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        ibv_wr_atomic_fetch_add(qpx, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr, 1);
    else
        ibv_wr_atomic_cmp_swp(qpx, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
                              wr->wr.atomic.compare_add, wr->wr.atomic.swap);
    if (qp->ah)
        ibv_wr_set_ud_addr(qpx, qp->ah, qp->peer_qp_number, qp->peer_qkey);
    if (run->flags & IBV_SEND_INLINE)
        ibv_wr_set_inline_data(qpx, (void *)(uintptr_t)run->sge.addr, run->sge.length);
    else if (wr->num_sge)
        ibv_wr_set_sge(qpx, run->sge.lkey, run->sge.addr, run->sge.length);
    else
        ibv_wr_set_sge_list(qpx, 0, &run->sge);
    return ibv_wr_complete(qpx);
}

/* A request's wr_id has its QP's index in the upper half, and its number in the lower. */
AR_INLINE void post(struct run *run, struct ar_perf_qp *qp, bool signalled)
{
    struct ibv_send_wr *wr = &run->wr;
    struct ibv_send_wr *bad_wr;

    if (ar_unlikely(run->verify))
        prepare_verified(run, qp);
    if (wr->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
        prepare_atomic(run, qp);
    } else if (qp->ah) {
        wr->wr.ud.ah = qp->ah;
        wr->wr.ud.remote_qpn = qp->peer_qp_number;
        wr->wr.ud.remote_qkey = qp->peer_qkey;
    }
    wr->wr_id = key_of(qp, ++qp->posted);
    wr->send_flags = run->flags | (signalled ? IBV_SEND_SIGNALED : 0);

    const int status =
        qp->extended ? post_extended(run, qp) : ibv_post_send(qp->verbs, wr, &bad_wr);

    if (ar_unlikely(status))
        ar_worker_check(run->worker, ar_perf_fail_system(status, "cannot post a request"));
}

/* Checks what the reads or atomics from `qp->completed` on have fetched. */
AR_NOINLINE static void verify_fetched(struct ar_worker *worker, const struct ar_perf_qp *qp,
                                       uint32_t count)
{
    const struct ar_perf_options *options = worker->options;

    for (uint64_t number = qp->completed; number < qp->completed + count; number++) {
        const size_t slot = slot_of(options, qp, number);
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

AR_NOINLINE static void verify_received(struct ar_worker *worker, const struct ibv_wc *wc)
{
    const struct ar_perf_options *options = worker->options;
    const size_t header = options->transport == AR_PERF_UD ? AR_GRH_SIZE : 0;
    const uint32_t number = be32toh(wc->imm_data);
    struct ar_perf_qp *qp = worker->qps;

    while (qp->verbs->qp_num != wc->qp_num) {
        if (++qp == worker->qps + options->qps)
            ar_worker_fail(worker, "verification failed: a message came to an unknown QP");
    }
    if (options->transport == AR_PERF_RC &&
        (number != (uint32_t)qp->received++ || wc->byte_len != worker->size))
        ar_worker_fail(worker, "verification failed: message %u is out of order, or has %u bytes",
                       number, wc->byte_len);
    ar_worker_verify(worker, worker->in + (uint32_t)wc->wr_id * worker->stride + header,
                     wc->byte_len - header, key_of(qp, number));
}

AR_INLINE void on_completion(struct run *run, const struct ibv_wc *wc)
{
    struct ar_worker *worker = run->worker;

    if (ar_unlikely(wc->status != IBV_WC_SUCCESS))
        ar_worker_fail(worker, "a request failed: %s", ibv_wc_status_str(wc->status));
    if (wc->wr_id & AR_RECEIVE_TAG) {
        if (ar_unlikely(run->verify))
            verify_received(worker, wc);
        run->received++;
        if (run->ping_pong)
            run->held_receive = wc->wr_id;
        else
            ar_worker_check(worker, ar_worker_post_receive(worker, wc->wr_id));
        return;
    }

    struct ar_perf_qp *qp = &worker->qps[wc->wr_id >> 32];
    const uint32_t count = (uint32_t)(wc->wr_id - qp->completed);

    if (ar_unlikely(run->verify))
        verify_fetched(worker, qp, count);
    qp->completed += count;
    run->completed += count;
}

static int poll_extended(const struct run *run, struct ibv_wc wcs[static BATCH])
{
    struct ibv_cq_ex *cq = run->worker->queues.extended_cq;
    int status = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});
    int count = 0;

    if (status)
        return status == ENOENT ? 0 : -1;
    do {
        struct ibv_wc *wc = &wcs[count++];

        wc->wr_id = cq->wr_id;
        wc->status = cq->status;
        if (run->verify && cq->status == IBV_WC_SUCCESS && cq->wr_id & AR_RECEIVE_TAG) {
            wc->byte_len = ibv_wc_read_byte_len(cq);
            wc->imm_data = ibv_wc_read_imm_data(cq);
            wc->qp_num = ibv_wc_read_qp_num(cq);
        }
    } while (count < BATCH && (status = ibv_next_poll(cq)) == 0);
    ibv_end_poll(cq);
    return status && status != ENOENT ? -1 : count;
}

AR_INLINE bool poll_once(struct run *run)
{
    struct ar_worker *worker = run->worker;
    struct ibv_wc wcs[BATCH];
    const int count = worker->options->extended_poll ? poll_extended(run, wcs)
                                                     : ibv_poll_cq(worker->queues.cq, BATCH, wcs);

    if (ar_unlikely(count < 0))
        ar_worker_fail(worker, "cannot poll the CQ");
    for (int i = 0; i < count; i++)
        on_completion(run, &wcs[i]);
    return count > 0;
}

/* Arms the CQ, or sleeps if a poll since the arming has found nothing. */
static void wait_for_event(struct run *run)
{
    struct ar_worker *worker = run->worker;

    if (!run->armed)
        ar_worker_check(worker, anyrdma_domain_arm(worker->domain));
    run->armed = !run->armed ||
                 poll(&(struct pollfd){.fd = worker->queues.fd, .events = POLLIN}, 1, NAP_MS) == 0;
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
    if (run->worker->queues.fd >= 0)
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
                                             : LATE_MESSAGE_NS);
    return ar_now_ns() > run->give_up_ns;
}

AR_INLINE struct ar_perf_qp *next_qp(struct ar_worker *worker)
{
    struct ar_perf_qp *qp = &worker->qps[worker->next_qp];

    if (++worker->next_qp == worker->options->qps)
        worker->next_qp = 0;
    return qp;
}

/* Sends one message of a ping-pong. Other work comes after the post, while the message travels. */
AR_INLINE void send_message(struct run *run, struct ar_perf_qp *qp, uint64_t number)
{
    struct ar_worker *worker = run->worker;
    const struct ar_perf_options *options = worker->options;
    const bool is_write = options->operation == AR_PERF_WRITE;
    /* A passive end polls for its own write only, straight after posting it. */
    const bool passive = is_write && !options->polling_target;
    const bool signalled = passive || qp->posted + 1 - qp->signalled >= options->signal_every;

    if (is_write)
        worker->out[worker->size - 1] = marker_of(number);
    while (qp->posted - qp->completed == options->depth)
        advance(run);
    post(run, qp, signalled);
    if (signalled)
        qp->signalled = qp->posted;
    if (run->held_receive)
        ar_worker_check(worker, ar_worker_post_receive(worker, run->held_receive));
    run->held_receive = 0;
    while (passive && qp->completed != qp->posted)
        advance(run);
}

/* Waits for the peer's message `number`. False if the server's phase ends first. */
AR_INLINE bool await_message(struct run *run, struct ar_perf_qp *qp, uint64_t number)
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
        ar_worker_verify(worker, worker->in, worker->size - 1, key_of(qp, qp->received++));
    return true;
}

static void ping(struct run *run)
{
    struct ar_worker *worker = run->worker;
    struct ar_perf_qp *qp = next_qp(worker);
    uint64_t before = ar_ticks();

    send_message(run, qp, 0);
    for (uint64_t number = 0, more = true; more; number++) {
        more = ar_worker_goes_on(worker, number + 1);
        await_message(run, qp, number);

        const uint64_t now = ar_ticks();

        if (more) {
            qp = next_qp(worker);
            send_message(run, qp, number + 1);
        }
        ar_histogram_add(worker->histogram, now - before);
        before = now;
        ar_store_relaxed(&worker->messages, number + 1);
    }
    if (run->held_receive)
        ar_worker_check(worker, ar_worker_post_receive(worker, run->held_receive));
}

static void pong(struct run *run)
{
    struct ar_worker *worker = run->worker;

    for (uint64_t number = 0; await_message(run, &worker->qps[worker->next_qp], number); number++)
        send_message(run, next_qp(worker), number);
}

static void time_round_trips(struct run *run)
{
    struct ar_worker *worker = run->worker;
    uint64_t before = ar_ticks();

    do {
        struct ar_perf_qp *qp = next_qp(worker);

        post(run, qp, true);
        while (qp->completed != qp->posted)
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
        struct ar_perf_qp *qp = next_qp(worker);
        const uint64_t batch = ar_min(worker->options->signal_every, worker->limit - posted);

        while (qp->posted - qp->completed + batch > depth)
            advance(run);
        for (uint64_t i = 1; i <= batch; i++)
            post(run, qp, i == batch);
        posted += batch;
        ar_store_relaxed(&worker->messages, run->completed);
    } while (ar_worker_goes_on(worker, posted));
    while (run->completed < posted) {
        advance(run);
        ar_store_relaxed(&worker->messages, run->completed);
    }
}

static void receive_stream(struct run *run)
{
    while (advance(run) || !is_finished(run))
        continue;
}

void ar_verbs_run(struct ar_worker *worker)
{
    const struct ar_perf_options *options = worker->options;
    struct run run = {
        .worker = worker,
        .wr = {.sg_list = &run.sge,
               .num_sge = worker->size != 0,
               .opcode = worker->opcode,
               .wr.rdma = {worker->peer_address, worker->peer_rkey}},
        .sge = {(uintptr_t)worker->out, worker->size, worker->memory->lkey},
        .flags = worker->size && worker->size <= worker->max_inline ? IBV_SEND_INLINE : 0,
        .verify = options->verify,
        .ping_pong = ar_perf_is_ping_pong(options),
    };

    if (worker->is_client) {
        (run.ping_pong ? ping : options->latency ? time_round_trips : stream)(&run);
        return;
    }
    (run.ping_pong ? pong : receive_stream)(&run);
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

int ar_verbs_verify_writes(const struct ar_worker *worker, struct ar_perf_qp *qp, uint64_t posted)
{
    const uint64_t depth = worker->options->depth;
    /* A UC write completes when it has left, so the last ones may still be on their way. */
    const uint64_t give_up_ns =
        ar_now_ns() + (worker->options->transport == AR_PERF_UC ? 20 * LATE_MESSAGE_NS : 0);

    for (uint64_t number = posted - ar_min(depth, posted - qp->received); number < posted;) {
        const uint8_t *bytes = worker->in + slot_of(worker->options, qp, number) * worker->stride;
        const size_t offset = ar_pattern_check(bytes, worker->size, key_of(qp, number));

        if (offset == worker->size)
            number++;
        else if (ar_now_ns() >= give_up_ns)
            return ar_perf_fail(EIO, "verification failed at byte %zu of write %" PRIu64, offset,
                                number);
        else
            poll(NULL, 0, 1);
    }
    qp->received = posted;
    return 0;
}
