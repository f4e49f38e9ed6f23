/* One end of an RC connection, with no options. */
#include "endpoint.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    PORT = 1,
    SMALL = 8,
    CQ_ENTRIES = 1024,
};

struct ibv_pd *bench_open_device(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = NULL;

    for (size_t i = 0; devices && devices[i] && !context; i++) {
        if (strcmp(ibv_get_device_name(devices[i]), "anyrdma0") == 0)
            context = ibv_open_device(devices[i]);
    }
    BENCH_CHECK(context);
    ibv_free_device_list(devices);

    struct ibv_pd *pd = ibv_alloc_pd(context);

    BENCH_CHECK(pd);
    return pd;
}

struct bench_end bench_end_over(struct ibv_pd *pd, void *memory, size_t bytes)
{
    struct bench_end end = {.pd = pd,
                            .cq = ibv_create_cq(pd->context, CQ_ENTRIES, NULL, NULL, 0),
                            .mr = ibv_reg_mr(pd, memory, bytes, BENCH_ACCESS)};

    BENCH_CHECK(end.cq && end.mr);
    return end;
}

struct bench_address bench_create_qp(struct bench_end *end, uint32_t depth)
{
    struct ibv_qp_init_attr init = {.send_cq = end->cq,
                                    .recv_cq = end->cq,
                                    .cap = {depth, depth, 1, 1, 0},
                                    .qp_type = IBV_QPT_RC};
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = PORT, .qp_access_flags = BENCH_ACCESS};

    end->qp = ibv_create_qp(end->pd, &init);
    BENCH_CHECK(end->qp);
    BENCH_CHECK(
        ibv_modify_qp(end->qp, &attr,
                      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
    return (struct bench_address){(uintptr_t)end->mr->addr, end->mr->rkey, end->qp->qp_num};
}

void bench_connect(struct bench_end *end, struct bench_address peer)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer.qp_num,
        .ah_attr = {.is_global = 1, .port_num = PORT, .grh.hop_limit = 1},
        .max_dest_rd_atomic = 16,
        .max_rd_atomic = 16,
        .min_rnr_timer = 1,
        .timeout = 18,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };

    end->peer = peer;
    BENCH_CHECK(ibv_query_gid(end->pd->context, PORT, 0, &attr.ah_attr.grh.dgid) == 0);
    BENCH_CHECK(ibv_modify_qp(end->qp, &attr,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                                  IBV_QP_MIN_RNR_TIMER) == 0);
    attr.qp_state = IBV_QPS_RTS;
    BENCH_CHECK(ibv_modify_qp(end->qp, &attr,
                              IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                  IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC) == 0);
}

static void swap_over(int socket, void *data, size_t bytes)
{
    BENCH_CHECK(write(socket, data, bytes) == (ssize_t)bytes);
    BENCH_CHECK(recv(socket, data, bytes, MSG_WAITALL) == (ssize_t)bytes);
}

void bench_connect_over(struct bench_end *end, uint32_t depth, int socket)
{
    struct bench_address address = bench_create_qp(end, depth);

    swap_over(socket, &address, sizeof(address));
    bench_connect(end, address);
}

void bench_connect_ends(struct bench_end ends[2], uint32_t depth)
{
    struct bench_address first = bench_create_qp(&ends[0], depth);

    bench_connect(&ends[0], bench_create_qp(&ends[1], depth));
    bench_connect(&ends[1], first);
}

int bench_fork_with_socket(pid_t *child)
{
    int sockets[2];

    BENCH_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    *child = bench_fork();
    close(sockets[*child != 0]);
    return sockets[*child == 0];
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
        request.wr.atomic.remote_addr = end->peer.memory;
        request.wr.atomic.rkey = end->peer.rkey;
    } else {
        request.wr.rdma.remote_addr = end->peer.memory;
        request.wr.rdma.rkey = end->peer.rkey;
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

void bench_await_message(const struct bench_end *end)
{
    struct ibv_wc completion;

    while (bench_poll(end, &completion, 1) == 0 || completion.opcode != IBV_WC_RECV)
        ;
    bench_post_receive(end, SMALL);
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
