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
#include "endpoint.h"

enum {
    MEMORY_BYTES = 64 * 1024,
    DEPTH = 16,
    BATCHES = 31,
    MESSAGES = 256, /* in a batch */
    WARM_UP_MESSAGES = 512,
};

static const struct {
    const char *name;
    enum ibv_wr_opcode opcode;
} verbs[] = {
    {"send", IBV_WR_SEND},
    {"write", IBV_WR_RDMA_WRITE},
    {"read", IBV_WR_RDMA_READ},
    {"atomic", IBV_WR_ATOMIC_FETCH_AND_ADD},
};

static struct bench_end ends[2];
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

/* clang-format off */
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

static void move_message(struct ibv_send_wr *send, struct ibv_recv_wr *receive)
{
    if (send->opcode == IBV_WR_SEND) {
        counted_post_receive(receive);
        BENCH_CHECK(call_result == 0);
    }
    counted_post_send(send);
    BENCH_CHECK(call_result == 0);
    if (send->opcode == IBV_WR_SEND)
        poll_until_done(counted_poll_receive);
    poll_until_done(counted_poll_send);
}

static struct bench_end end_on(struct ibv_pd *pd, bool locked)
{
    int fd = memfd_create("buffer", MFD_CLOEXEC);

    BENCH_CHECK(fd >= 0 && ftruncate(fd, MEMORY_BYTES) == 0);
    if (!locked) {
        struct ibv_parent_domain_init_attr parent = {
            .pd = pd, .td = ibv_alloc_td(pd->context, &(struct ibv_td_init_attr){0})};

        BENCH_CHECK(parent.td && (pd = ibv_alloc_parent_domain(pd->context, &parent)));
    }

    void *memory = mmap(NULL, MEMORY_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    struct bench_end end = bench_end_over(pd, memory, MEMORY_BYTES);

    if (!locked) {
        struct ibv_cq_init_attr_ex attr = {
            .cqe = end.cq->cqe, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = pd};

        BENCH_CHECK(ibv_destroy_cq(end.cq) == 0);
        BENCH_CHECK(end.cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(pd->context, &attr)));
    }
    return end;
}

static void run_batches(enum ibv_wr_opcode opcode, uint32_t bytes)
{
    struct ibv_sge from = {(uintptr_t)ends[0].mr->addr, bytes, ends[0].mr->lkey};
    struct ibv_sge to = {(uintptr_t)ends[1].mr->addr, bytes, ends[1].mr->lkey};
    struct ibv_send_wr send = bench_request(&ends[0], opcode, &from, IBV_SEND_SIGNALED);
    struct ibv_recv_wr receive = {.sg_list = &to, .num_sge = 1};

    for (int batch = 0; batch < BATCHES; batch++) {
        /* The pause between batches lets the progress thread in, and ends the steady state. */
        for (int i = 0; i < WARM_UP_MESSAGES; i++)
            move_message(&send, &receive);
        CALLGRIND_ZERO_STATS;
        empty_polls = 0;
        for (int i = 0; i < MESSAGES; i++)
            move_message(&send, &receive);
        CALLGRIND_DUMP_STATS;
        /* The write that prints this also ends the batch in a trace of system calls. */
        printf("batch of %d with %u empty polls\n", MESSAGES, empty_polls);
        fflush(stdout);
    }
}

int main(int argc, char **argv)
{
    for (size_t i = 0; argc == 4 && i < ar_countof(verbs); i++) {
        if (strcmp(argv[1], verbs[i].name) != 0)
            continue;

        struct ibv_pd *pd = bench_open_device();

        for (int side = 0; side < 2; side++)
            ends[side] = end_on(pd, strcmp(argv[3], "locks") == 0);
        bench_connect_ends(ends, DEPTH);
        run_batches(verbs[i].opcode, (uint32_t)bench_number(argv[2]));
        return 0;
    }
    fprintf(stderr, "Usage: %s send|write|read|atomic BYTES locks|no-locks\n", argv[0]);
    return 2;
}
