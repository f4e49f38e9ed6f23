#include "perf/worker.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "perf/pattern.h"

#define DEFAULT_INLINE 128

static const uint32_t remote_access[] = {
    [AR_PERF_WRITE] = IBV_ACCESS_REMOTE_WRITE,
    [AR_PERF_READ] = IBV_ACCESS_REMOTE_READ,
    [AR_PERF_ATOMIC] = IBV_ACCESS_REMOTE_ATOMIC,
    [AR_PERF_CHANNEL] = IBV_ACCESS_REMOTE_READ,
};

/* For each QP, or for the SRQ. */
static uint64_t receives_per_queue(const struct ar_worker *worker)
{
    const struct ar_perf_options *options = worker->options;

    if (options->operation != AR_PERF_SEND || (worker->is_client && !options->latency))
        return 0;
    return options->receives;
}

static uint64_t all_receives(const struct ar_worker *worker)
{
    return receives_per_queue(worker) * (worker->options->srq ? 1 : worker->options->qps);
}

static int allocate_memory(struct ar_worker *worker, struct ibv_pd *pd)
{
    const struct ar_perf_options *options = worker->options;
    const uint64_t page = (uint64_t)getpagesize();
    const uint64_t size =
        ar_perf_largest_size(options) + (options->transport == AR_PERF_UD ? AR_GRH_SIZE : 0);
    const bool slotted =
        options->verify && !options->latency && options->operation != AR_PERF_CHANNEL;
    const uint64_t requests = slotted ? options->qps * options->depth : 1;

    worker->stride = ar_align_up(ar_max(size, 1), size < page ? AR_CACHE_LINE : page);
    worker->in_slots = worker->is_client ? 1 : requests;
    if (options->operation == AR_PERF_ATOMIC)
        worker->in_slots = options->qps;
    if (options->operation == AR_PERF_SEND)
        worker->in_slots = options->verify ? ar_max(all_receives(worker), 1) : 1;

    const uint64_t out_bytes =
        ar_align_up((worker->is_client ? requests : 1) * worker->stride, page);
    const uint64_t bytes = out_bytes + worker->in_slots * worker->stride;

    if (bytes > ANYRDMA_POOL_MAX_BUFFER_SIZE)
        return ar_perf_fail(E2BIG,
                            "a thread would need %" PRIu64 " MiB of buffers, and 2048 is the "
                            "limit: lower --size, --depth, --receives or --qps",
                            bytes >> 20);

    const struct anyrdma_pool_options pool = {
        .struct_size = sizeof(pool),
        .flags = options->private_memory ? ANYRDMA_POOL_PRIVATE_MEMORY : 0,
        .buffer_size = (uint32_t)bytes,
        .max_buffers = 1,
        .access = remote_access[options->operation],
        .placement = ANYRDMA_PLACE_DEVICE,
    };
    int status = anyrdma_pool_create(pd, &pool, &worker->pool);

    if (!status)
        status = anyrdma_pool_get(worker->pool, &worker->memory);
    if (status)
        return status;
    worker->out = memset(worker->memory->data, 0, bytes); /* no page fault is timed */
    worker->in = worker->out + out_bytes;
    return 0;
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
        /* The immediate data numbers the message, since an unreliable transport may drop messages.
         */
        return options->verify ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    }
}

static int create_qp(struct ar_worker *worker, struct ar_perf_qp *qp, struct anyrdma_port *port)
{
    static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
    const struct ar_perf_options *options = worker->options;
    struct ibv_qp_init_attr_ex attributes = {
        .srq = worker->srq,
        .cap = {options->depth, worker->srq ? 0 : receives_per_queue(worker), 1, 1,
                worker->max_inline},
        .qp_type = types[options->transport],
    };

    if (options->extended_post) {
        attributes.comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        attributes.send_ops_flags = 1U << worker->opcode; /* IBV_QP_EX_WITH_*, for these opcodes */
    }

    const bool automatic = options->inline_size == AR_PERF_AUTO;
    const int status = anyrdma_domain_create_qp(worker->domain, &attributes,
                                                automatic ? NULL : &attributes.cap, &qp->verbs);

    if (status)
        return status;
    /* What the first QP is granted is asked of the others, and the least of all is used. */
    if (automatic && worker->max_inline)
        worker->max_inline = qp->index ? ar_min(worker->max_inline, attributes.cap.max_inline_data)
                                       : attributes.cap.max_inline_data;
    if (options->extended_post && !(qp->extended = ibv_qp_to_qp_ex(qp->verbs)))
        return ar_perf_fail(EOPNOTSUPP, "the device has no ibv_wr_* interface");
    return anyrdma_port_init_qp(port, qp->verbs, remote_access[options->operation]);
}

/* A receive's wr_id has the tag, its QP's index in the upper half and its slot in the lower. */
int ar_worker_post_receive(struct ar_worker *worker, uint64_t wr_id)
{
    struct ibv_sge sge = {
        .addr = (uintptr_t)worker->in + (uint32_t)wr_id * worker->stride,
        .length = (uint32_t)worker->stride,
        .lkey = worker->memory->lkey,
    };
    struct ibv_recv_wr request = {.wr_id = wr_id, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad_wr;
    const int status =
        worker->srq
            ? ibv_post_srq_recv(worker->srq, &request, &bad_wr)
            : ibv_post_recv(worker->qps[(wr_id ^ AR_RECEIVE_TAG) >> 32].verbs, &request, &bad_wr);

    return ar_unlikely(status) ? ar_perf_fail_system(status, "cannot post a receive") : 0;
}

static int create_domain(struct ar_worker *worker, struct anyrdma_port *port, uint32_t entries)
{
    const struct ar_perf_options *options = worker->options;
    const struct anyrdma_domain_options domain = {
        .struct_size = sizeof(domain),
        .flags = (options->no_lock ? ANYRDMA_DOMAIN_NO_LOCK : 0) |
                 (options->extended_poll ? ANYRDMA_DOMAIN_EXTENDED_CQ : 0) |
                 (options->events ? ANYRDMA_DOMAIN_EVENTS : 0),
        .cq_entries = entries,
    };
    const int status = anyrdma_domain_create(port, &domain, &worker->domain);

    if (!status)
        anyrdma_domain_get_info(worker->domain, &worker->queues, sizeof(worker->queues));
    return status;
}

static int create_queues(struct ar_worker *worker, struct anyrdma_port *port)
{
    const struct ar_perf_options *options = worker->options;
    const uint64_t entries = options->qps * options->depth + all_receives(worker);
    const int most = anyrdma_port_limits(port)->max_cqe;

    if (entries > (uint64_t)most)
        return ar_perf_fail(E2BIG,
                            "a CQ would need %" PRIu64 " entries, and the device allows %d: "
                            "lower --depth, --receives or --qps",
                            entries, most);

    int status = create_domain(worker, port, (uint32_t)entries);

    if (!status && options->srq && all_receives(worker)) {
        worker->srq = ibv_create_srq(
            worker->queues.pd, &(struct ibv_srq_init_attr){.attr = {options->receives, 1, 0}});
        if (!worker->srq)
            return ar_perf_fail_system(errno, "cannot create an SRQ of %" PRIu64,
                                       options->receives);
    }
    worker->max_inline =
        options->inline_size == AR_PERF_AUTO ? DEFAULT_INLINE : options->inline_size;
    if (options->operation > AR_PERF_WRITE)
        worker->max_inline = 0;
    for (uint32_t i = 0; !status && i < options->qps; i++) {
        worker->qps[i].index = i;
        status = create_qp(worker, &worker->qps[i], port);
    }
    for (uint64_t i = 0; !status && i < all_receives(worker); i++)
        status = ar_worker_post_receive(worker, AR_RECEIVE_TAG | i / options->receives << 32 |
                                                    i % worker->in_slots);
    return status;
}

int ar_worker_build(struct ar_worker *worker, struct anyrdma_port *port)
{
    const struct ar_perf_options *options = worker->options;

    if (options->operation == AR_PERF_ATOMIC &&
        anyrdma_port_limits(port)->atomic_cap == IBV_ATOMIC_NONE)
        return ar_perf_fail(EOPNOTSUPP, "the device has no atomics");
    worker->opcode = opcode_of(options);
    worker->qps = calloc(options->qps, sizeof(*worker->qps));
    worker->histogram = calloc(1, sizeof(*worker->histogram));
    if (!worker->qps || !worker->histogram)
        return ar_perf_fail(ENOMEM, "out of memory");

    const int status = allocate_memory(worker, anyrdma_port_pd(port));

    return status || options->operation == AR_PERF_CHANNEL ? status : create_queues(worker, port);
}

int ar_worker_finish_connecting(struct ar_worker *worker, struct ar_perf_qp *qp,
                                struct anyrdma_connection *connection)
{
    const int status = anyrdma_connection_wait(connection);
    struct anyrdma_connection_info info;

    if (status)
        return status;
    anyrdma_connection_get_info(connection, &info, sizeof(info));
    worker->mtu = 128U << info.mtu;
    if (worker->options->transport != AR_PERF_UD)
        return 0;
    qp->peer_qp_number = info.peer_qp_number;
    qp->peer_qkey = info.peer_qkey;
    errno = 0; /* hns refuses without setting it */
    qp->ah = ibv_create_ah(worker->queues.pd, &info.path);
    return qp->ah ? 0 : ar_perf_fail_system(errno, "cannot create an address handle");
}

void ar_worker_destroy(struct ar_worker *worker)
{
    anyrdma_channel_close(worker->channel, 0);
    for (size_t i = 0; i < worker->options->qps; i++) {
        if (worker->qps[i].verbs)
            ibv_destroy_qp(worker->qps[i].verbs);
        if (worker->qps[i].ah)
            ibv_destroy_ah(worker->qps[i].ah);
    }
    if (worker->srq)
        ibv_destroy_srq(worker->srq);
    anyrdma_domain_destroy(worker->domain);
    anyrdma_pool_destroy(worker->pool);
    free(worker->qps);
    free(worker->histogram);
}

void ar_worker_announce_end(struct ar_worker *worker)
{
    /* Pairs with the main thread's load, after which it reads the results. */
    ar_store_release(&worker->done, true);
    eventfd_write(worker->done_fd, 1);
}

void ar_worker_abort(struct ar_worker *worker)
{
    snprintf(worker->failure, sizeof(worker->failure), "%s", ar_perf_failure());
    ar_worker_announce_end(worker);
    pthread_exit(NULL);
}

void ar_worker_verify(struct ar_worker *worker, const void *bytes, size_t length, uint64_t key)
{
    const size_t offset = ar_pattern_check(bytes, length, key);

    if (offset < length)
        ar_worker_fail(worker, "verification failed at byte %zu of a message of %u", offset,
                       worker->size);
}
