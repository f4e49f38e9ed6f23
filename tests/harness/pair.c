#include "pair.h"

#include <sys/mman.h>

void pair_plan(struct pair *pair, enum ibv_qp_type type)
{
    struct address own = {.psn = 5};
    struct ibv_port_attr port;

    *pair = (struct pair){.type = type, .cq_size = 255, .context = open_test_device()};
    CHECK_OK(ibv_query_port(pair->context, PORT, &port));
    CHECK_OK(ibv_query_gid(pair->context, PORT, 0, &own.gid));
    own.lid = port.lid;

    struct ibv_qp_attr attr = usual_qp_attr(&port, 0, own.psn, &own);
    /* The tests count packets, read depths and retries by these. */
    attr.path_mtu = IBV_MTU_1024;
    attr.max_rd_atomic = attr.max_dest_rd_atomic = 2;
    attr.min_rnr_timer = 1;
    attr.timeout = 16;
    attr.retry_cnt = 7;
    pair->attr[0] = pair->attr[1] = attr;
}

static void connect_side(struct pair *pair, int side)
{
    pair->attr[side].dest_qp_num = pair->qp[!side]->qp_num;
    bring_up(pair->qp[side], pair->attr[side]);
}

void pair_open(struct pair *pair)
{
    CHECK((pair->pd = pair->plain_pd = ibv_alloc_pd(pair->context)));
    if (pair->thread_domain) {
        CHECK((pair->td = ibv_alloc_td(pair->context, &(struct ibv_td_init_attr){0})));
        struct ibv_parent_domain_init_attr parent = {.pd = pair->plain_pd, .td = pair->td};
        CHECK((pair->pd = ibv_alloc_parent_domain(pair->context, &parent)));
    }
    pair->buffer =
        mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK((pair->mr = ibv_reg_mr(pair->pd, pair->buffer, BUFFER_BYTES, FULL_ACCESS)));
    for (int side = 0; side < 2; side++) {
        CHECK((pair->cq[side] = ibv_create_cq(pair->context, pair->cq_size, NULL, NULL, 0)));
        struct ibv_qp_init_attr init = {.send_cq = pair->cq[side],
                                        .recv_cq = pair->cq[side],
                                        .cap = {64, 128, 1, 1, 0},
                                        .qp_type = pair->type};
        CHECK((pair->qp[side] = ibv_create_qp(pair->pd, &init)));
    }
    connect_side(pair, 0);
    connect_side(pair, 1);
    if (pair->type == IBV_QPT_UD)
        CHECK((pair->ah = ibv_create_ah(pair->pd, &pair->attr[0].ah_attr)));
}

void pair_close(struct pair *pair)
{
    for (int side = 0; side < 2; side++)
        CHECK(!ibv_destroy_qp(pair->qp[side]) && !ibv_destroy_cq(pair->cq[side]));
    CHECK(!pair->ah || !ibv_destroy_ah(pair->ah));
    CHECK(!ibv_dereg_mr(pair->mr));
    CHECK(!pair->td || (!ibv_dealloc_pd(pair->pd) && !ibv_dealloc_td(pair->td)));
    CHECK(!ibv_dealloc_pd(pair->plain_pd) && !ibv_close_device(pair->context));
}

struct ibv_send_wr pair_request(const struct pair *pair, enum ibv_wr_opcode opcode,
                                struct ibv_sge *sge, uint32_t length)
{
    struct ibv_send_wr wr = {.sg_list = sge,
                             .num_sge = 1,
                             .opcode = opcode,
                             .send_flags = IBV_SEND_SIGNALED,
                             .wr.rdma = {(uintptr_t)pair->buffer + INBOX, pair->mr->rkey}};

    *sge = (struct ibv_sge){(uintptr_t)pair->buffer, length, pair->mr->lkey};
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        wr.wr.atomic.compare_add = 1;
        wr.wr.atomic.rkey = pair->mr->rkey;
    } else if (pair->ah) {
        wr.wr.ud.ah = pair->ah;
        wr.wr.ud.remote_qpn = pair->qp[1]->qp_num;
        wr.wr.ud.remote_qkey = QKEY;
    }
    return wr;
}

int pair_post(const struct pair *pair, enum ibv_wr_opcode opcode, uint32_t length, uint64_t wr_id)
{
    struct ibv_sge sge;
    struct ibv_send_wr wr = pair_request(pair, opcode, &sge, length);
    struct ibv_send_wr *bad;

    wr.wr_id = wr_id;
    return ibv_post_send(pair->qp[0], &wr, &bad);
}

void pair_receive(const struct pair *pair, uint32_t length, uint64_t wr_id)
{
    struct ibv_sge sge = {(uintptr_t)pair->buffer + INBOX + wr_id * length, length, pair->mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = wr_id, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;

    CHECK(!ibv_post_recv(pair->qp[1], &wr, &bad));
}

struct ibv_wc pair_wait(const struct pair *pair, int side)
{
    struct ibv_wc wc;
    int taken;

    while (!(taken = ibv_poll_cq(pair->cq[side], 1, &wc)))
        continue;
    CHECK(taken == 1);
    return wc;
}
