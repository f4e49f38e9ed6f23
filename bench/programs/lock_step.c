/* One kind of message, again and again, for counts.py to count instructions and system calls.
 *
 * One thread plays both ends, so that every batch does exactly the same work. Callgrind collects
 * only inside the counted_* functions, and writes one profile for each batch. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include "base/compiler.h"
#include "base/tuning.h"
#include "endpoint.h"

enum {
    MEMORY_BYTES = 64 * 1024,
    DEPTH = 16,
    BATCHES = 31,
    MESSAGES = 256, /* in a batch */
    LIST_LENGTH = 8,
};

/* Longer than a thread must have its queues to itself before it takes no lock. */
#define WARM_UP_NS (3 * AR_BIAS_AFTER_NS)

static const struct {
    const char *name;
    enum ibv_wr_opcode opcodes[2]; /* in turn */
} verbs[] = {
    {"send", {IBV_WR_SEND, IBV_WR_SEND}},
    {"write", {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE}},
    {"read", {IBV_WR_RDMA_READ, IBV_WR_RDMA_READ}},
    {"atomic", {IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_FETCH_AND_ADD}},
    {"mixed", {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}},
};

/* How a message is posted. Without any, it is one ibv_post_send from one region to one other. */
enum feature {
    LIST = 1 << 0,     /* LIST_LENGTH requests in each call */
    INLINE = 1 << 1,   /* IBV_SEND_INLINE */
    BUILDERS = 1 << 2, /* ibv_wr_* */
    SRQ = 1 << 3,
    TWO_KEYS = 1 << 4, /* each end has two regions, and messages alternate between them */
    THREAD_DOMAIN = 1 << 5,
    TWO_SGES = 1 << 6, /* each with half of the message */
};

/* In the order of their bits. */
static const char *const feature_names[] = {"list",     "inline",        "ibv_wr",  "srq",
                                            "two-keys", "thread-domain", "two-sges"};

/* What one call posts at each end. */
struct work {
    struct ibv_sge from[2];
    struct ibv_sge to;
    struct ibv_send_wr sends[LIST_LENGTH];
    struct ibv_recv_wr receives[LIST_LENGTH];
};

static unsigned features;
static struct bench_end ends[2];
static struct ibv_qp_ex *builders;
static unsigned empty_polls;

/* Each step is a function of its own, which the optimiser must neither inline nor merge. */
#define STEP(name, statement)                                       \
    __attribute__((noinline)) static void counted_##name(void *arg) \
    {                                                               \
        statement;                                                  \
        __asm__ volatile("# " #name : : "r"(arg) : "memory");       \
    }

static int call_result;
static struct ibv_wc completion;
static struct ibv_send_wr *bad_send;
static struct ibv_recv_wr *bad_receive;

static inline int build_and_post(const struct ibv_send_wr *request)
{
    ibv_wr_start(builders);
    builders->wr_flags = request->send_flags;
    if (request->opcode == IBV_WR_SEND)
        ibv_wr_send(builders);
    else
        ibv_wr_rdma_write(builders, request->wr.rdma.rkey, request->wr.rdma.remote_addr);
    ibv_wr_set_sge(builders, request->sg_list->lkey, request->sg_list->addr,
                   request->sg_list->length);
    return ibv_wr_complete(builders);
}

/* counts.py adds up the functions whose names begin with that of a step. */
/* clang-format off */
STEP(post_receive_to_srq, call_result = ibv_post_srq_recv(ends[1].srq, arg, &bad_receive))
STEP(post_send_by_builders, call_result = build_and_post(arg))
STEP(post_receive, call_result = ibv_post_recv(ends[1].qp, arg, &bad_receive))
STEP(post_send, call_result = ibv_post_send(ends[0].qp, arg, &bad_send))
STEP(poll_receive, call_result = ibv_poll_cq(ends[1].cq, 1, &completion))
STEP(poll_send, call_result = ibv_poll_cq(ends[0].cq, 1, &completion))

static void poll_until_done(void (*poll)(void *))
/* clang-format on */
{
    for (poll(NULL); call_result == 0; poll(NULL))
        empty_polls++;
    BENCH_CHECK(call_result == 1 && completion.status == IBV_WC_SUCCESS);
}

/* Returns how many messages that were. */
static int move_messages(struct work *work)
{
    const bool is_send = work->sends->opcode == IBV_WR_SEND;
    const int count = features & LIST ? LIST_LENGTH : 1;

    if (is_send) {
        (features & SRQ ? counted_post_receive_to_srq : counted_post_receive)(work->receives);
        BENCH_CHECK(call_result == 0);
    }
    (features & BUILDERS ? counted_post_send_by_builders : counted_post_send)(work->sends);
    BENCH_CHECK(call_result == 0);
    for (int i = 0; is_send && i < count; i++)
        poll_until_done(counted_poll_receive);
    for (int i = 0; i < count; i++)
        poll_until_done(counted_poll_send);
    return count;
}

static void move_many(struct work works[2], int messages)
{
    for (int moved = 0, turn = 0; moved < messages; turn++)
        moved += move_messages(&works[turn % 2]);
}

static struct bench_end end_on(struct ibv_pd *pd)
{
    int fd = memfd_create("buffer", MFD_CLOEXEC);

    BENCH_CHECK(fd >= 0 && ftruncate(fd, MEMORY_BYTES) == 0);
    if (features & THREAD_DOMAIN) {
        struct ibv_parent_domain_init_attr parent = {
            .pd = pd, .td = ibv_alloc_td(pd->context, &(struct ibv_td_init_attr){0})};

        BENCH_CHECK(parent.td && (pd = ibv_alloc_parent_domain(pd->context, &parent)));
    }

    void *memory = mmap(NULL, MEMORY_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    struct bench_end end = bench_end_over(pd, memory, MEMORY_BYTES);

    if (features & THREAD_DOMAIN) {
        struct ibv_cq_init_attr_ex attr = {
            .cqe = end.cq->cqe, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = pd};

        BENCH_CHECK(ibv_destroy_cq(end.cq) == 0);
        BENCH_CHECK(end.cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(pd->context, &attr)));
    }
    end.max_inline = features & INLINE ? 64 : 0;
    end.has_two_sges = features & TWO_SGES;
    end.send_ops = features & BUILDERS ? IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE : 0;
    if (features & SRQ)
        BENCH_CHECK(end.srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1}}));
    return end;
}

static void plan_work(struct work *work, enum ibv_wr_opcode opcode, uint32_t bytes,
                      const struct ibv_mr *source, const struct ibv_mr *destination)
{
    const unsigned flags = IBV_SEND_SIGNALED | (features & INLINE ? IBV_SEND_INLINE : 0);
    const uint32_t sges = features & TWO_SGES ? 2 : 1;
    struct bench_end aimed = ends[0];

    aimed.peer.memory.rkey = destination->rkey;
    work->from[0] = work->from[1] =
        (struct ibv_sge){(uintptr_t)source->addr, bytes / sges, source->lkey};
    work->to = (struct ibv_sge){(uintptr_t)destination->addr, bytes, destination->lkey};
    for (int i = 0; i < LIST_LENGTH; i++) {
        work->sends[i] = bench_request(&aimed, opcode, work->from, flags);
        work->sends[i].num_sge = (int)sges;
        work->receives[i] = (struct ibv_recv_wr){.sg_list = &work->to, .num_sge = 1};
        if (i > 0 && features & LIST) {
            work->sends[i - 1].next = &work->sends[i];
            work->receives[i - 1].next = &work->receives[i];
        }
    }
}

static struct ibv_mr *second_region(const struct bench_end *end)
{
    struct ibv_mr *mr = ibv_reg_mr(end->pd, end->mr->addr, end->mr->length, FULL_ACCESS);

    BENCH_CHECK(mr);
    return mr;
}

static void run_batches(const enum ibv_wr_opcode opcodes[2], uint32_t bytes)
{
    struct ibv_pd *pd = bench_open_device();
    struct work works[2];

    for (int side = 0; side < 2; side++)
        ends[side] = end_on(pd);
    bench_connect_ends(ends, DEPTH);
    if (features & BUILDERS) {
        BENCH_CHECK(opcodes[1] == IBV_WR_SEND || opcodes[1] == IBV_WR_RDMA_WRITE);
        BENCH_CHECK(!(features & (LIST | INLINE | TWO_SGES)) &&
                    (builders = ibv_qp_to_qp_ex(ends[0].qp)));
    }
    plan_work(&works[0], opcodes[0], bytes, ends[0].mr, ends[1].mr);
    if (features & TWO_KEYS)
        plan_work(&works[1], opcodes[1], bytes, second_region(&ends[0]), second_region(&ends[1]));
    else
        plan_work(&works[1], opcodes[1], bytes, ends[0].mr, ends[1].mr);

    for (int batch = 0; batch < BATCHES; batch++) {
        /* The pause between batches lets the progress thread in, and ends the steady state. */
        for (const uint64_t start_ns = ar_now_ns(); ar_now_ns() - start_ns < WARM_UP_NS;)
            move_many(works, MESSAGES);
        CALLGRIND_ZERO_STATS;
        empty_polls = 0;
        move_many(works, MESSAGES);
        CALLGRIND_DUMP_STATS;
        /* The write that prints this also ends the batch in a trace of system calls. */
        printf("batch of %d with %u empty polls\n", MESSAGES, empty_polls);
        fflush(stdout);
    }
}

/* False if a name is unknown. */
static bool read_features(char **names)
{
    for (; *names; names++) {
        size_t bit = 0;

        while (strcmp(*names, feature_names[bit]) != 0) {
            if (++bit == ar_countof(feature_names))
                return false;
        }
        features |= 1U << bit;
    }
    return true;
}

int main(int argc, char **argv)
{
    for (size_t i = 0; argc >= 3 && i < ar_countof(verbs); i++) {
        if (strcmp(argv[1], verbs[i].name) == 0 && read_features(argv + 3)) {
            run_batches(verbs[i].opcodes, (uint32_t)bench_number(argv[2]));
            return 0;
        }
    }
    fprintf(stderr,
            "Usage: %s send|write|read|atomic|mixed BYTES [FEATURE]...\nFeatures:", argv[0]);
    for (size_t i = 0; i < ar_countof(feature_names); i++)
        fprintf(stderr, " %s", feature_names[i]);
    fputc('\n', stderr);
    return 2;
}
