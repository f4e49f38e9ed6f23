/* Small programs, each with one mistake for the device to explain or for --strict to find. */
#include <malloc.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "harness/pair.h"
#include "tag_matching.h"

#define NOBODY 65534

static void send_and_wait(const struct pair *pair, enum ibv_wr_opcode opcode, uint32_t length)
{
    CHECK(!pair_post(pair, opcode, length, 7));
    printf("status %d\n", pair_wait(pair, 0).status);
}

static void write_with(struct pair *pair, uint32_t lkey, uint32_t rkey, uint64_t offset)
{
    struct ibv_sge sge;
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE, &sge, 100);
    struct ibv_send_wr *bad;

    sge.lkey = lkey;
    wr.wr.rdma.rkey = rkey;
    wr.wr.rdma.remote_addr = (uintptr_t)pair->buffer + offset;
    printf("rkey %#x\nbuffer %p\n", rkey, (void *)pair->buffer);
    CHECK(!ibv_post_send(pair->qp[0], &wr, &bad));
    printf("status %d\n", pair_wait(pair, 0).status);
}

static void none(struct pair *pair)
{
    pair_open(pair);
    for (int round = 0; round < 100; round++) {
        pair->buffer[0]++;
        pair_receive(pair, 64, 0);
        CHECK(!pair_post(pair, IBV_WR_SEND, 64, 0) && !pair_wait(pair, 0).status);
        CHECK(!pair_wait(pair, 1).status);
        CHECK(!pair_post(pair, IBV_WR_RDMA_READ, 64, 0) && !pair_wait(pair, 0).status);
    }
    /* Flushes, and probing for a limit, deserve no word. */
    pair_receive(pair, 64, 0);
    CHECK(
        !ibv_modify_qp(pair->qp[1], &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    CHECK(pair_wait(pair, 1).status == IBV_WC_WR_FLUSH_ERR);
    CHECK(!ibv_create_qp(pair->pd, &(struct ibv_qp_init_attr){.send_cq = pair->cq[0],
                                                              .recv_cq = pair->cq[0],
                                                              .cap.max_inline_data = 1 << 20,
                                                              .qp_type = IBV_QPT_RC}));
}

static void lkey(struct pair *pair)
{
    pair_open(pair);
    write_with(pair, 0xbad00, pair->mr->rkey, 0);
}

static void range(struct pair *pair)
{
    pair_open(pair);
    write_with(pair, pair->mr->lkey, pair->mr->rkey, BUFFER_BYTES - 50);
}

static void transition(struct pair *pair)
{
    pair_open(pair);
    CHECK(!ibv_modify_qp(pair->qp[0], &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET},
                         IBV_QP_STATE));
    pair->attr[0].qp_state = IBV_QPS_INIT;
    for (int i = 0; i < 200; i++)
        CHECK(
            ibv_modify_qp(pair->qp[0], pair->attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX));
}

static void many_refusals(struct pair *pair)
{
    pair_open(pair);
    for (int i = 1; i <= 200; i++)
        CHECK(!ibv_create_cq(pair->pd->context, -i, NULL, NULL, 0));
}

static void unreachable(struct pair *pair)
{
    pair->attr[0].timeout = 10;
    pair_open(pair);
    printf("from %#x\nto %#x\n", pair->qp[0]->qp_num, pair->qp[1]->qp_num);
    CHECK(
        !ibv_modify_qp(pair->qp[1], &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    send_and_wait(pair, IBV_WR_SEND, 8);
}

static void short_receive(struct pair *pair)
{
    pair_open(pair);
    pair_receive(pair, 10, 3);
    send_and_wait(pair, IBV_WR_SEND, 200);
}

static void no_receive(struct pair *pair)
{
    pair->attr[0].rnr_retry = 1;
    pair_open(pair);
    send_and_wait(pair, IBV_WR_SEND, 8);
}

static void busy(struct pair *pair)
{
    pair_open(pair);
    printf("qp %#x\nlkey %#x\n", pair->qp[0]->qp_num, pair->mr->lkey);
    CHECK(ibv_destroy_cq(pair->cq[0]) && ibv_dealloc_pd(pair->pd));
}

static void gid(struct pair *pair)
{
    pair->attr[0].ah_attr.is_global = 0;
    pair_open(pair);
}

static void psn(struct pair *pair)
{
    pair->attr[0].sq_psn = 6;
    pair_open(pair);
    send_and_wait(pair, IBV_WR_RDMA_WRITE, 8);
}

static void mtu(struct pair *pair)
{
    pair->attr[1].path_mtu = IBV_MTU_512;
    pair_open(pair);
    send_and_wait(pair, IBV_WR_RDMA_WRITE, 8);
}

static void read_depth(struct pair *pair)
{
    pair->attr[0].max_rd_atomic = 8;
    pair_open(pair);
    send_and_wait(pair, IBV_WR_RDMA_READ, 8);
}

static void buffer(struct pair *pair)
{
    pair_open(pair);
    CHECK(!pair_post(pair, IBV_WR_RDMA_WRITE, 100, 0x2a));
    pair->buffer[99]++;
    pair_wait(pair, 0);
}

static void buffer_and_exit_at_once(struct pair *pair)
{
    buffer(pair);
    _exit(EXIT_SUCCESS);
}

static void buffer_and_be_killed(struct pair *pair)
{
    buffer(pair);
    raise(SIGKILL);
}

static void buffer_as_nobody(struct pair *pair)
{
    pair_open(pair);
    closefrom(STDERR_FILENO + 1);
    CHECK(!setuid(NOBODY));
    CHECK(!pair_post(pair, IBV_WR_RDMA_WRITE, 100, 0x2a));
    pair->buffer[99]++;
    pair_wait(pair, 0);
}

/* No finding: --strict must not lose the request that it holds. */
static void send_and_leave(struct pair *pair)
{
    pair_open(pair);
    CHECK(!pair_post(pair, IBV_WR_RDMA_WRITE, 100, 0));
    _exit(EXIT_SUCCESS);
}

/* No finding: the block keeps its pages, as a registration cache has made sure. */
static void cached_key(struct pair *pair)
{
    char *block = malloc(1000);
    struct ibv_sge sge = {.addr = (uintptr_t)block, .length = 8};
    struct ibv_send_wr *bad;

    mallopt(M_TRIM_THRESHOLD, -1);
    pair_open(pair);

    struct ibv_mr *mr = ibv_reg_mr(pair->pd, block, 1000, 0);
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_RDMA_WRITE, &(struct ibv_sge){0}, 8);
    CHECK(mr);
    free(block);
    sge.lkey = mr->lkey;
    wr.sg_list = &sge;
    CHECK(!ibv_post_send(pair->qp[0], &wr, &bad) && !pair_wait(pair, 0).status);
    CHECK(!ibv_dereg_mr(mr));
}

static void endless_rnr(struct pair *pair)
{
    pair->attr[0].rnr_retry = 7;
    pair_open(pair);
    CHECK(!pair_post(pair, IBV_WR_SEND, 8, 0x2a));
    pause();
}

static void unacknowledged_qp_event(struct pair *pair)
{
    struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
    struct ibv_async_event event;

    pair_open(pair);
    CHECK(!ibv_modify_qp(pair->qp[0], &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
    CHECK(!ibv_get_async_event(pair->pd->context, &event));
}

static void unacknowledged_cm_event(struct pair *pair)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_event *event;
    struct rdma_cm_id *id;

    pair_open(pair);
    CHECK(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    CHECK(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000));
    CHECK(!rdma_get_cm_event(channel, &event));
    rdma_destroy_id(id);
}

static void unmapped(struct pair *pair)
{
    pair_open(pair);
    munmap(pair->buffer, BUFFER_BYTES);
}

static void unmapped_send(struct pair *pair)
{
    unmapped(pair);
    send_and_wait(pair, IBV_WR_SEND, 8);
}

static void cq_size(struct pair *pair)
{
    pair->cq_size = 7;
    pair_open(pair);
    for (int i = 0; i < 8; i++)
        pair_receive(pair, 8, 0);
}

/* The first thread is held inside ibv_post_send by a fault on the page of its inline data. */
static struct pair *shared;
static atomic_bool is_held, may_go;
static struct ibv_mw *window;
static struct ibv_srq *srq;

static void hold(int number)
{
    (void)number;
    is_held = true;
    while (!may_go)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    mprotect(shared->buffer, BUFFER_BYTES, PROT_READ | PROT_WRITE);
}

static void *intrude(void *argument)
{
    struct ibv_ops_wr *bad;

    while (!is_held)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    if (window)
        ibv_bind_mw(shared->qp[1], window, &(struct ibv_mw_bind){.bind_info.mr = shared->mr});
    else if (srq)
        ibv_post_srq_ops(srq, &(struct ibv_ops_wr){.opcode = IBV_WR_TAG_SYNC}, &bad);
    else
        pair_receive(shared, 8, 0);
    may_go = true;
    return argument;
}

static void race_with_a_send(struct pair *pair)
{
    struct ibv_sge sge;
    struct ibv_send_wr *bad;
    pthread_t thread;

    shared = pair;
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_SEND, &sge, 8);
    wr.send_flags |= IBV_SEND_INLINE;
    CHECK(!sigaction(SIGSEGV, &(struct sigaction){.sa_handler = hold}, NULL));
    CHECK(!mprotect(pair->buffer, BUFFER_BYTES, PROT_NONE));
    CHECK(!pthread_create(&thread, NULL, intrude, NULL));
    CHECK(!ibv_post_send(pair->qp[0], &wr, &bad));
    pthread_join(thread, NULL);
}

static void threads(struct pair *pair)
{
    pair->thread_domain = true;
    pair_open(pair);
    race_with_a_send(pair);
}

static void threads_bind(struct pair *pair)
{
    pair->thread_domain = true;
    pair_open(pair);
    CHECK((window = ibv_alloc_mw(pair->pd, IBV_MW_TYPE_1)));
    race_with_a_send(pair);
    CHECK(!ibv_dealloc_mw(window));
}

static void threads_tags(struct pair *pair)
{
    pair->thread_domain = true;
    pair_open(pair);
    srq = pair_tag_matching_srq(pair);
    race_with_a_send(pair);
    CHECK(!ibv_destroy_srq(srq));
}

static void leak(struct pair *pair)
{
    pair_open(pair);
    puts("buffered output");
    exit(EXIT_SUCCESS);
}

static void leak_and_fail(struct pair *pair)
{
    gid(pair);
    exit(3);
}

static void close_shared(void)
{
    pair_close(shared);
}

/* Registered before the device is first used, so it runs after whatever that registers. */
static void late_cleanup(struct pair *pair)
{
    shared = pair;
    pair_open(pair);
    exit(EXIT_SUCCESS);
}

/* As a program does that waits for a peer's write. Valgrind would never see that write. */
static void search_fresh_memory(struct pair *pair, unsigned int access)
{
    char *fresh = malloc(100);

    pair_open(pair);
    struct ibv_mr *mr = ibv_reg_mr(pair->pd, fresh, 100, access);
    CHECK(mr);
    puts(memchr(mr->addr, 'x', 100) ? "found" : "not yet");
    CHECK(!ibv_dereg_mr(mr));
    free(fresh);
}

static void open_to_peer(struct pair *pair)
{
    search_fresh_memory(pair, FULL_ACCESS);
}

/* Sends bytes that were never set, from a block that shares its page with others. */
static void padding(struct pair *pair)
{
    char *block = malloc(100);
    struct ibv_send_wr *bad;
    struct ibv_sge sge;

    pair_open(pair);

    struct ibv_mr *mr = ibv_reg_mr(pair->pd, block, 100, 0);
    struct ibv_send_wr wr = pair_request(pair, IBV_WR_SEND, &sge, 100);
    CHECK(mr);
    sge = (struct ibv_sge){(uintptr_t)block, 100, mr->lkey};
    for (int round = 0; round < 10; round++) {
        pair_receive(pair, 100, 0);
        CHECK(!ibv_post_send(pair->qp[0], &wr, &bad) && !pair_wait(pair, 0).status);
        CHECK(!pair_wait(pair, 1).status);
    }
    CHECK(!ibv_dereg_mr(mr));
    free(block);
}

static void uninitialised(struct pair *pair)
{
    search_fresh_memory(pair, IBV_ACCESS_LOCAL_WRITE);
}

#define NAMED(name) #name, name

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*make)(struct pair *pair);
    } mistakes[] = {
        {NAMED(none)},
        {NAMED(lkey)},
        {NAMED(range)},
        {NAMED(transition)},
        {NAMED(unreachable)},
        {NAMED(short_receive)},
        {NAMED(no_receive)},
        {NAMED(busy)},
        {NAMED(gid)},
        {NAMED(psn)},
        {NAMED(mtu)},
        {NAMED(read_depth)},
        {NAMED(buffer)},
        {NAMED(unmapped)},
        {NAMED(unmapped_send)},
        {NAMED(cq_size)},
        {NAMED(threads)},
        {NAMED(leak)},
        {NAMED(leak_and_fail)},
        {NAMED(late_cleanup)},
        {NAMED(open_to_peer)},
        {NAMED(uninitialised)},
        {NAMED(threads_bind)},
        {NAMED(threads_tags)},
        {NAMED(many_refusals)},
        {NAMED(padding)},
        {NAMED(buffer_and_exit_at_once)},
        {NAMED(buffer_and_be_killed)},
        {NAMED(buffer_as_nobody)},
        {NAMED(send_and_leave)},
        {NAMED(cached_key)},
        {NAMED(endless_rnr)},
        {NAMED(unacknowledged_qp_event)},
        {NAMED(unacknowledged_cm_event)},
    };
    static struct pair pair;

    for (size_t i = 0; argc == 2 && i < sizeof(mistakes) / sizeof(*mistakes); i++) {
        if (strcmp(mistakes[i].name, argv[1]) != 0)
            continue;
        if (mistakes[i].make == late_cleanup)
            atexit(close_shared);
        pair_plan(&pair, IBV_QPT_RC);
        mistakes[i].make(&pair);
        pair_close(&pair);
        return EXIT_SUCCESS;
    }
    return 2;
}
