/* One end of an RC connection, with no options. */
#include "endpoint.h"

#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    SMALL = 8,
    CQ_ENTRIES = 1024,
};

static struct ibv_port_attr port;
static union ibv_gid gid;

struct ibv_pd *bench_open_device(void)
{
    struct ibv_context *context = open_test_device();
    struct ibv_pd *pd = ibv_alloc_pd(context);

    BENCH_CHECK(pd && !ibv_query_port(context, PORT, &port));
    BENCH_CHECK(!ibv_query_gid(context, PORT, 0, &gid));
    return pd;
}

struct bench_end bench_end_over(struct ibv_pd *pd, void *memory, size_t bytes)
{
    struct bench_end end = {.pd = pd,
                            .cq = ibv_create_cq(pd->context, CQ_ENTRIES, NULL, NULL, 0),
                            .mr = ibv_reg_mr(pd, memory, bytes, FULL_ACCESS)};

    BENCH_CHECK(end.cq && end.mr);
    return end;
}

static struct address create_qp(struct bench_end *end, uint32_t depth)
{
    struct ibv_qp_init_attr_ex init = {
        .send_cq = end->cq,
        .recv_cq = end->cq,
        .srq = end->srq,
        .cap = {depth, depth, end->has_two_sges ? 2 : 1, 1, end->max_inline},
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD | (end->send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
        .pd = end->pd,
        .send_ops_flags = end->send_ops,
    };

    end->qp = ibv_create_qp_ex(end->pd->context, &init);
    BENCH_CHECK(end->qp);
    return (struct address){.gid = gid,
                            .lid = port.lid,
                            .qp_num = end->qp->qp_num,
                            .memory = {.addr = (uintptr_t)end->mr->addr, .rkey = end->mr->rkey}};
}

static void connect_qp(struct bench_end *end, struct address peer)
{
    struct ibv_qp_attr attr = usual_qp_attr(&port, 0, 0, &peer);

    /* A late receive should cost as little as it can. */
    attr.min_rnr_timer = 1;
    end->peer = peer;
    bring_up(end->qp, attr);
}

static void swap_over(int socket, void *data, size_t bytes)
{
    BENCH_CHECK(write(socket, data, bytes) == (ssize_t)bytes);
    BENCH_CHECK(recv(socket, data, bytes, MSG_WAITALL) == (ssize_t)bytes);
}

void bench_connect_over(struct bench_end *end, uint32_t depth, int socket)
{
    struct address address = create_qp(end, depth);

    swap_over(socket, &address, sizeof(address));
    connect_qp(end, address);
}

void bench_connect_ends(struct bench_end ends[2], uint32_t depth)
{
    struct address first = create_qp(&ends[0], depth);

    connect_qp(&ends[0], create_qp(&ends[1], depth));
    connect_qp(&ends[1], first);
}

int bench_fork_with_socket(pid_t *child)
{
    int sockets[2];

    BENCH_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    *child = bench_fork();
    close(sockets[*child != 0]);
    return sockets[*child == 0];
}

static _Noreturn void *sleep_for_ever(void *unused)
{
    (void)unused;
    for (;;)
        pause();
}

void bench_start_idle_thread(void)
{
    pthread_t thread;

    BENCH_CHECK(pthread_create(&thread, NULL, sleep_for_ever, NULL) == 0);
}

void bench_meet(int socket)
{
    char token = 0;

    swap_over(socket, &token, sizeof(token));
}

void bench_post_receive(const struct bench_end *end, uint32_t bytes)
{
    struct ibv_sge sge = {(uintptr_t)end->mr->addr, bytes, end->mr->lkey};
    struct ibv_recv_wr request = {.sg_list = &sge, .num_sge = 1}, *bad;

    BENCH_CHECK(ibv_post_recv(end->qp, &request, &bad) == 0);
}

struct ibv_send_wr bench_request(const struct bench_end *end, enum ibv_wr_opcode opcode,
                                 struct ibv_sge *sge, unsigned flags)
{
    struct ibv_send_wr request = {
        .sg_list = sge, .num_sge = 1, .opcode = opcode, .send_flags = flags};

    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        request.wr.atomic.remote_addr = end->peer.memory.addr;
        request.wr.atomic.rkey = (uint32_t)end->peer.memory.rkey;
    } else {
        request.wr.rdma.remote_addr = end->peer.memory.addr;
        request.wr.rdma.rkey = (uint32_t)end->peer.memory.rkey;
    }
    return request;
}

void bench_post(const struct bench_end *end, enum ibv_wr_opcode opcode, uint32_t bytes,
                unsigned flags)
{
    struct ibv_sge sge = {(uintptr_t)end->mr->addr, bytes, end->mr->lkey};
    struct ibv_send_wr request = bench_request(end, opcode, &sge, flags), *bad;

    BENCH_CHECK(ibv_post_send(end->qp, &request, &bad) == 0);
}

int bench_poll(const struct bench_end *end, struct ibv_wc *completions, int most)
{
    int count = ibv_poll_cq(end->cq, most, completions);

    BENCH_CHECK(count >= 0);
    for (int i = 0; i < count; i++)
        BENCH_CHECK(completions[i].status == IBV_WC_SUCCESS);
    return count;
}

void bench_await_receive(const struct bench_end *end, uint32_t bytes)
{
    struct ibv_wc completion;

    while (bench_poll(end, &completion, 1) == 0 || completion.opcode != IBV_WC_RECV)
        ;
    bench_post_receive(end, bytes);
}

void bench_await_message(const struct bench_end *end)
{
    bench_await_receive(end, SMALL);
}

void bench_ping(void *end)
{
    bench_post(end, IBV_WR_SEND, SMALL, IBV_SEND_SIGNALED);
    bench_await_message(end);
}

void bench_pong(void *end)
{
    bench_await_message(end);
    bench_post(end, IBV_WR_SEND, SMALL, IBV_SEND_SIGNALED);
}
