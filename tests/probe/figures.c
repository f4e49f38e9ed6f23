/* Runs into one figure of a profile: `figures STEP NUMBER...` prints each errno value or status. */
#include <endian.h>
#include <infiniband/tm_types.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tag_matching.h"

enum {
    MOST_SGES = 32,
    WITH_FLUSH = 1 << 11,
    ACTIVE_SPEED_EX_OFFSET = 52,
};

static struct pair pair;
static uint32_t numbers[64];
static int count;

static void show(long number)
{
    printf("%ld ", number);
}

static void show_made(const void *object)
{
    show(object ? 0 : errno);
}

static struct ibv_qp *create_qp(enum ibv_qp_type type, struct ibv_qp_cap *cap, uint64_t opcodes)
{
    struct ibv_qp_init_attr_ex init = {.send_cq = pair.cq[0],
                                       .recv_cq = pair.cq[0],
                                       .cap = *cap,
                                       .qp_type = type,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD |
                                                    (opcodes ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
                                       .pd = pair.pd,
                                       .send_ops_flags = opcodes};
    struct ibv_qp *qp = ibv_create_qp_ex(pair.context, &init);

    *cap = init.cap;
    return qp;
}

static struct ibv_qp *small_qp(enum ibv_qp_type type)
{
    struct ibv_qp *qp = create_qp(type, &(struct ibv_qp_cap){1, 1, 1, 1, 0}, 0);

    CHECK(qp);
    return qp;
}

/* TYPE DEPTH SGES INLINE [SEND_OPS_FLAGS]. Also prints the depth and inline size that it got. */
static void queue(void)
{
    struct ibv_qp_cap cap = {numbers[1], 1, numbers[2], 1, numbers[3]};
    const struct ibv_qp *qp = create_qp(numbers[0], &cap, numbers[4]);

    show_made(qp);
    if (qp) {
        show(cap.max_send_wr);
        show(cap.max_inline_data);
    }
}

/* OPCODE SGES: alone, second in a list, and with ibv_wr_*. */
static void sges(void)
{
    struct ibv_qp *qp = create_qp(IBV_QPT_RC, &(struct ibv_qp_cap){8, 1, numbers[1], 1, 0},
                                  IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE);
    struct ibv_sge list[MOST_SGES];
    struct ibv_sge one;
    struct ibv_send_wr first = pair_request(&pair, numbers[0], &one, 8);
    struct ibv_send_wr wr = first;
    struct ibv_send_wr *bad;

    CHECK(qp);
    pair.attr[0].dest_qp_num = qp->qp_num;
    bring_up(qp, pair.attr[0]);
    for (uint32_t i = 0; i < numbers[1]; i++)
        list[i] = one;
    wr.sg_list = list;
    wr.num_sge = (int)numbers[1];
    first.next = &wr;
    show(ibv_post_send(qp, &wr, &bad));
    show(ibv_post_send(qp, &first, &bad));

    struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);
    ibv_wr_start(ex);
    (numbers[0] == IBV_WR_RDMA_READ ? ex->wr_rdma_read : ex->wr_rdma_write)(ex, wr.wr.rdma.rkey,
                                                                            wr.wr.rdma.remote_addr);
    ibv_wr_set_sge_list(ex, numbers[1], list);
    show(ibv_wr_complete(ex));
}

static int move(struct ibv_qp *qp, enum ibv_qp_state state)
{
    pair.attr[0].qp_state = state;
    return ibv_modify_qp(qp, &pair.attr[0],
                         state == IBV_QPS_RESET || state == IBV_QPS_ERR
                             ? IBV_QP_STATE
                             : required_mask(IBV_QPT_RC, state));
}

static struct ibv_qp *show_responder(uint32_t depth)
{
    struct ibv_qp *qp = small_qp(IBV_QPT_RC);

    pair.attr[0].max_dest_rd_atomic = (uint8_t)depth;
    CHECK_OK(move(qp, IBV_QPS_INIT));
    show(move(qp, IBV_QPS_RTR));
    return qp;
}

/* RESPONDER INITIATOR */
static void read_depths(void)
{
    struct ibv_qp *qp = show_responder(numbers[0]);

    pair.attr[0].max_rd_atomic = (uint8_t)numbers[1];
    if (qp->state == IBV_QPS_RTR)
        show(move(qp, IBV_QPS_RTS));
}

/* DEPTH, which must be all that is left. It comes back in each of three ways. */
static void responder_resources(void)
{
    struct ibv_qp *qp = show_responder(numbers[0]);

    for (int way = 0; way < 3; way++) {
        show_responder(1);
        CHECK_OK(way < 2 ? move(qp, way ? IBV_QPS_ERR : IBV_QPS_RESET) : ibv_destroy_qp(qp));
        qp = show_responder(numbers[0]);
    }
}

/* Each number is 10 * QP + GROUP. It attaches, or detaches if that pair is attached. */
static void multicast(void)
{
    struct ibv_qp *qps[10];
    bool is_attached[100] = {false};

    for (size_t i = 0; i < ar_countof(qps); i++)
        qps[i] = small_qp(IBV_QPT_UD);
    for (const uint32_t *at = numbers; at < numbers + count; at++) {
        const union ibv_gid group = {.raw = {0xff, 0x0e, [15] = *at % 10}};
        const int error =
            (is_attached[*at] ? ibv_detach_mcast : ibv_attach_mcast)(qps[*at / 10], &group, 0xc001);

        is_attached[*at] ^= !error;
        show(error);
    }
}

/* DEPTH SGES [NEW_DEPTH] */
static void srq(void)
{
    struct ibv_srq *made =
        ibv_create_srq(pair.pd, &(struct ibv_srq_init_attr){.attr = {numbers[0], numbers[1]}});

    show_made(made);
    if (count > 2)
        show(ibv_modify_srq(made, &(struct ibv_srq_attr){.max_wr = numbers[2]}, IBV_SRQ_MAX_WR));
}

/* TAGS OPERATIONS SGES */
static void tags(void)
{
    struct ibv_srq *made = pair_try_tag_matching_srq(&pair, numbers[0], numbers[1]);
    struct ibv_sge list[MOST_SGES] = {{0}};
    struct ibv_ops_wr wr = {.opcode = IBV_WR_TAG_ADD,
                            .tm.add = {.sg_list = list, .num_sge = (int)numbers[2]}};

    show_made(made);
    if (made)
        show(ibv_post_srq_ops(made, &wr, &(struct ibv_ops_wr *){NULL}));
}

/* BYTES of a request for a rendezvous. Prints 1 if it takes the tag, and 0 if a plain receive. */
static void rendezvous(void)
{
    struct ibv_qp_init_attr init = {.send_cq = pair.cq[1],
                                    .recv_cq = pair.cq[1],
                                    .srq = pair_tag_matching_srq(&pair),
                                    .qp_type = IBV_QPT_RC};
    struct ibv_sge inbox = {(uintptr_t)pair.buffer + INBOX, 64, pair.mr->lkey};
    struct ibv_ops_wr tag = {.opcode = IBV_WR_TAG_ADD,
                             .tm.add = {.recv_wr_id = 1, .sg_list = &inbox, .num_sge = 1}};
    struct ibv_recv_wr receive = {.sg_list = &inbox, .num_sge = 1};
    const struct {
        struct ibv_tmh tmh;
        struct ibv_rvh rvh;
    } request = {{.opcode = IBV_TMH_RNDV},
                 {htobe64((uintptr_t)pair.buffer), htobe32(pair.mr->rkey), htobe32(8)}};

    pair.qp[0] = small_qp(IBV_QPT_RC);
    CHECK((pair.qp[1] = ibv_create_qp(pair.pd, &init)));
    for (int side = 0; side < 2; side++) {
        pair.attr[side].dest_qp_num = pair.qp[!side]->qp_num;
        bring_up(pair.qp[side], pair.attr[side]);
    }
    CHECK_OK(ibv_post_srq_ops(init.srq, &tag, &(struct ibv_ops_wr *){NULL}));
    CHECK_OK(ibv_post_srq_recv(init.srq, &receive, &(struct ibv_recv_wr *){NULL}));
    memcpy(pair.buffer, &request, sizeof(request));
    CHECK_OK(pair_post(&pair, IBV_WR_SEND, numbers[0], 0));
    show((long)pair_wait(&pair, 1).wr_id);
}

/* Makes one more object of each kind, and then another. */
static void objects(void)
{
    for (int round = 0; round < 2; round++) {
        show_made(create_qp(IBV_QPT_RC, &(struct ibv_qp_cap){1, 1, 1, 1, 0}, 0));
        show_made(ibv_create_cq(pair.context, 1, NULL, NULL, 0));
        show_made(ibv_reg_mr(pair.pd, pair.buffer, 1, 0));
        show_made(ibv_alloc_pd(pair.context));
        show_made(ibv_alloc_mw(pair.pd, IBV_MW_TYPE_1));
        show_made(ibv_create_srq(pair.pd, &(struct ibv_srq_init_attr){.attr = {1, 1}}));
    }
}

/* CQ_ENTRIES VECTOR REGION_BYTES GID_INDEX MESSAGE_BYTES */
static void sizes(void)
{
    struct ibv_gid_entry gid;
    const int gid_error = ibv_query_gid_ex(pair.context, PORT, numbers[3], &gid, 0);

    show_made(ibv_create_cq(pair.context, (int)numbers[0], NULL, NULL, 0));
    show_made(ibv_create_cq(pair.context, 1, NULL, NULL, (int)numbers[1]));
    show_made(ibv_reg_mr(pair.pd, pair.buffer, numbers[2], IBV_ACCESS_ON_DEMAND));
    show(gid_error == ENODATA ? 0 : gid_error);
    CHECK_OK(pair_post(&pair, IBV_WR_RDMA_WRITE, numbers[4], 0));
    show(pair_wait(&pair, 0).status);
}

/* COUNT MICROSECONDS */
static void moderation(void)
{
    struct ibv_modify_cq_attr attr = {IBV_CQ_ATTR_MODERATE,
                                      {(uint16_t)numbers[0], (uint16_t)numbers[1]}};

    show(ibv_modify_cq(pair.cq[0], &attr));
}

/* A timestamp, the wall clock, and the raw clock. */
static void clocks(void)
{
    const uint64_t fields[] = {IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
                               IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK};

    for (size_t i = 0; i < ar_countof(fields); i++)
        show_made(ibv_create_cq_ex(pair.context,
                                   &(struct ibv_cq_init_attr_ex){.cqe = 1, .wc_flags = fields[i]}));
    show(ibv_query_rt_values_ex(pair.context,
                                &(struct ibv_values_ex){.comp_mask = IBV_VALUES_MASK_RAW_CLOCK}));
}

/* BYTES... */
static void device_memory(void)
{
    for (int i = 0; i < count; i++)
        show_made(ibv_alloc_dm(pair.context, &(struct ibv_alloc_dm_attr){.length = numbers[i]}));
}

/* Windows of both types, an invalidation, and a flush. */
static void extensions(void)
{
    show_made(ibv_alloc_mw(pair.pd, IBV_MW_TYPE_1));
    show_made(ibv_alloc_mw(pair.pd, IBV_MW_TYPE_2));
    show(pair_post(&pair, IBV_WR_LOCAL_INV, 0, 0));
    show_made(create_qp(IBV_QPT_RC, &(struct ibv_qp_cap){1, 1, 1, 1, 0}, WITH_FLUSH));
}

static void implicit_paging(void)
{
    show_made(ibv_reg_mr(pair.pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND));
}

/* TYPE OPCODE SIDE. The buffer of that side is on-demand. Prints the status that it leads to. */
static void paging(void)
{
    struct ibv_mr *plain = pair.mr;
    struct ibv_mr *paged =
        ibv_reg_mr(pair.pd, pair.buffer, BUFFER_BYTES, FULL_ACCESS | IBV_ACCESS_ON_DEMAND);
    const bool is_send = numbers[1] == IBV_WR_SEND;
    struct ibv_sge sge;

    CHECK(paged);
    pair.mr = numbers[2] ? paged : plain;
    if (is_send)
        pair_receive(&pair, 64, 0);
    /* Large enough that a peer would rather copy it directly. */
    struct ibv_send_wr wr = pair_request(
        &pair, numbers[1], &sge, is_send || numbers[1] == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : INBOX);
    sge.lkey = (numbers[2] ? plain : paged)->lkey;
    CHECK_OK(ibv_post_send(pair.qp[0], &wr, &(struct ibv_send_wr *){NULL}));
    show(pair_wait(&pair, is_send && numbers[2]).status);
}

static void show_region(struct ibv_pd *pd, size_t offset, size_t length, unsigned int access)
{
    struct ibv_mr *mr = ibv_reg_mr(pd, pair.buffer + offset, length, access);

    show_made(mr);
    CHECK(!mr || !ibv_dereg_mr(mr));
}

static void limit_locked_memory(rlim_t bytes)
{
    struct rlimit limit;

    CHECK_OK(getrlimit(RLIMIT_MEMLOCK, &limit));
    limit.rlim_cur = bytes;
    CHECK_OK(setrlimit(RLIMIT_MEMLOCK, &limit));
}

/* The pair's region is on the first device, and these are on the last. They all overlap it. */
static void locked_memory(void)
{
    const size_t page = (size_t)getpagesize();
    int devices;
    struct ibv_device **list = ibv_get_device_list(&devices);
    struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(list[devices - 1]));
    int status;

    limit_locked_memory(BUFFER_BYTES + 2 * page - 1);
    show_region(pd, 0, page, 0);
    show_region(pd, 0, page, 0);
    show_region(pd, page - 1, 2, 0);
    show_region(pd, 0, BUFFER_BYTES, IBV_ACCESS_ON_DEMAND);
    limit_locked_memory(BUFFER_BYTES + 2 * page);
    show_region(pd, page - 1, 2, 0);
    fflush(stdout);
    if (fork() == 0) {
        show_region(pd, 0, BUFFER_BYTES, 0);
        limit_locked_memory(0);
        show_region(pd, 0, 1, 0);
        exit(EXIT_SUCCESS);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

/* active_speed, and active_speed_ex, which older headers lack. */
static void speeds(void)
{
    union {
        struct ibv_port_attr attr;
        uint32_t words[16];
    } port;

    CHECK_OK(verbs_get_ctx(pair.context)->query_port(pair.context, PORT, &port.attr, sizeof(port)));
    show(port.attr.active_speed);
    show(port.words[ACTIVE_SPEED_EX_OFFSET / sizeof(uint32_t)]);
}

/* clang-format off */
#define STEP(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} steps[] = {
    STEP(queue), STEP(sges), STEP(read_depths), STEP(responder_resources), STEP(multicast),
    STEP(srq), STEP(tags), STEP(moderation), STEP(clocks), STEP(device_memory), STEP(extensions),
    STEP(implicit_paging), STEP(paging), STEP(locked_memory), STEP(speeds), STEP(rendezvous),
    STEP(objects), STEP(sizes),
};
/* clang-format on */

int main(int argc, char **argv)
{
    size_t step = 0;

    CHECK(argc > 1 && argc - 2 <= (int)ar_countof(numbers));
    while (strcmp(steps[step].name, argv[1]) != 0)
        CHECK(++step < ar_countof(steps));
    for (; count < argc - 2; count++)
        numbers[count] = (uint32_t)strtoul(argv[count + 2], NULL, 0);
    pair_plan(&pair, steps[step].run == paging ? numbers[0] : IBV_QPT_RC);
    pair_open(&pair);
    steps[step].run();
    return EXIT_SUCCESS;
}
