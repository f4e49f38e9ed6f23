/* Episodes of verbs on two QPs that are connected to each other. About one call in five is wrong.
 */
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "base/clock.h"
#include "trace.h"

enum {
    STEPS = 30,
    DEPTH = 15,
    MAX_SGE = 2,
    BYTES = 16384,
    PATIENCE_MS = 3000,
    /* Longer than anyrdma lets an unreliable message wait for a receive. */
    DATAGRAM_MS = 40,
};

enum region {
    USUAL,
    READ_ONLY,
    OF_ANOTHER_PD,
    REGIONS,
};

static const char *const region_names[] = {"usual", "read-only", "foreign", "bad"};
static const char *const state_names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
static const char *const opcode_names[] = {"write", "write-imm", "send", "send-imm",
                                           "read",  "swap",      "add"};

static struct ibv_context *context;
static struct ibv_port_attr port;
static union ibv_gid gid;
static uint8_t gid_index;
static _Alignas(4096) uint8_t memory[2][BYTES];

static struct episode {
    enum ibv_qp_type type;
    struct ibv_pd *pds[2];
    struct ibv_mr *mrs[REGIONS];
    struct ibv_comp_channel *channel;
    struct ibv_cq *send_cq;
    struct ibv_cq *recv_cqs[2];
    struct ibv_srq *srq; /* of QP 1, or NULL */
    struct ibv_ah *ah;
    struct ibv_qp *qps[2];
    uint64_t last_id;
    bool needs_reset;
} now;

static void open_device(void)
{
    context = open_test_device();
    CHECK_OK(ibv_query_port(context, PORT, &port));
    CHECK_OK(fcntl(context->async_fd, F_SETFL, O_NONBLOCK));
    for (;; gid_index++) {
        CHECK_OK(ibv_query_gid(context, PORT, gid_index, &gid));
        if (memcmp(gid.raw + 12, &own_address, sizeof(own_address)) == 0)
            return;
    }
}

static struct ibv_qp_attr query(uint32_t side)
{
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;

    CHECK_OK(
        ibv_query_qp(now.qps[side], &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_RQ_PSN, &init));
    return attr;
}

static enum ibv_qp_state state_of(uint32_t side)
{
    return query(side).qp_state;
}

static struct ibv_qp_attr attr_of(uint32_t side)
{
    const struct ibv_qp_attr peer = query(!side);
    struct ibv_qp_attr attr = usual_qp_attr(
        &port, gid_index, 0, &(struct address){gid, .qp_num = now.qps[!side]->qp_num});

    /* One QP may start again while the other carries on. */
    attr.rq_psn = peer.qp_state >= IBV_QPS_RTS ? peer.sq_psn : 0;
    attr.sq_psn = peer.qp_state >= IBV_QPS_RTR ? peer.rq_psn : 0;
    attr.path_mtu = IBV_MTU_1024;
    attr.timeout = 14;
    attr.retry_cnt = attr.rnr_retry = attr.min_rnr_timer = 1;
    return attr;
}

/* Observing. */

static bool say_completions(struct ibv_cq *cq, const char *name)
{
    struct ibv_wc wc;
    bool any = false;

    for (; ibv_poll_cq(cq, 1, &wc) == 1; any = true) {
        say(COMPLETIONS, "%s#%u:status=%d", name, (unsigned)wc.wr_id, wc.status);
        if (wc.status == IBV_WC_SUCCESS)
            say(COMPLETIONS, "opcode=%d", wc.opcode);
        if (wc.status == IBV_WC_SUCCESS && (wc.opcode & IBV_WC_RECV))
            say(COMPLETIONS, "bytes=%u imm=%u", wc.byte_len,
                wc.wc_flags & IBV_WC_WITH_IMM ? wc.imm_data : 0);
    }
    return any;
}

static void say_events(void)
{
    struct ibv_async_event event;
    struct ibv_cq *cq;
    void *unused;
    uint32_t fired = 0;

    while (ibv_get_async_event(context, &event) == 0) {
        say(EVENTS, "async=%d", event.event_type);
        ibv_ack_async_event(&event);
    }
    while (ibv_get_cq_event(now.channel, &cq, &unused) == 0) {
        fired |= 1U << (cq == now.recv_cqs[1]);
        ibv_ack_cq_events(cq, 1);
    }
    if (fired)
        say(EVENTS, "cqs=%u", fired);
}

static void observe(bool awaits_send)
{
    const uint64_t end_ns = ar_now_ns() + PATIENCE_MS * AR_MS;
    uint32_t sum = 0;

    while (!say_completions(now.send_cq, "send") && awaits_send && ar_now_ns() < end_ns)
        usleep(200);
    poll(NULL, 0, awaits_send && now.type != IBV_QPT_RC ? DATAGRAM_MS : 3);
    say_completions(now.send_cq, "send");
    say_completions(now.recv_cqs[0], "recv0");
    say_completions(now.recv_cqs[1], "recv1");
    say_events();
    say(STATES, "%s %s", state_names[state_of(0)], state_names[state_of(1)]);
    /* A datagram's header lands below that, and names the device's own addresses and numbers. */
    for (size_t i = now.type == IBV_QPT_UD ? sizeof(struct ibv_grh) : 0; i < BYTES; i++)
        sum = sum * 31 + memory[0][i] + 7U * memory[1][i];
    say(MEMORY, "%08x", sum);
    end_step();
}

/* Calls. */

static void spoil(struct ibv_qp_attr *attr, int *mask)
{
    const int bit = 1 << below(__builtin_ctz(IBV_QP_DEST_QPN) + 1);

    switch (below(8)) {
    case 0:
        say(CALL, "port=2");
        attr->port_num = attr->ah_attr.port_num = 2;
        break;
    case 1:
        say(CALL, "pkey-index=9999");
        attr->pkey_index = 9999;
        break;
    case 2:
        say(CALL, "rd-atomic=255");
        attr->max_rd_atomic = attr->max_dest_rd_atomic = 255;
        break;
    case 3:
        say(CALL, "empty-gid-slot");
        attr->ah_attr.grh.sgid_index = 200;
        break;
    case 4:
        say(CALL, "access=none");
        attr->qp_access_flags = 0;
        break;
    default:
        say(CALL, "%s=%#x", *mask & bit ? "without" : "with", bit);
        *mask ^= bit;
    }
}

static void modify(uint32_t side)
{
    const enum ibv_qp_state from = state_of(side);
    const enum ibv_qp_state next = from < IBV_QPS_RTS    ? from + 1
                                   : from == IBV_QPS_ERR ? IBV_QPS_RESET
                                                         : IBV_QPS_RTS;
    struct ibv_qp_attr attr = attr_of(side);

    attr.qp_state = one_in(3) ? below(IBV_QPS_ERR + 1) : next;

    const bool goes_up = attr.qp_state == from + 1 && attr.qp_state <= IBV_QPS_RTS;
    int mask = goes_up ? required_mask(now.type, attr.qp_state) : IBV_QP_STATE;
    say(CALL, "modify qp%u %s>%s", side, state_names[from], state_names[attr.qp_state]);
    if (one_in(3))
        spoil(&attr, &mask);
    say_result(ibv_modify_qp(now.qps[side], &attr, mask));
}

static void reconnect(enum ibv_qp_state state)
{
    now.needs_reset = false;
    say(CALL, "reset both, and go to %s", state_names[state]);
    for (uint32_t side = 0; side < 2; side++)
        CHECK_OK(ibv_modify_qp(now.qps[side], &(struct ibv_qp_attr){0}, IBV_QP_STATE));
    for (uint32_t side = 0; side < 2; side++)
        move_qp_up(now.qps[side], attr_of(side), IBV_QPS_RESET, state);
}

static uint32_t pick_key(const char *name, bool is_remote)
{
    const uint32_t region = one_in(10) ? below(REGIONS + 1) : USUAL;

    say(CALL, "%s=%s", name, region_names[region]);
    if (region == REGIONS)
        return BAD_KEY;
    return is_remote ? now.mrs[region]->rkey : now.mrs[region]->lkey;
}

/* The second side's memory ends where the regions do. */
static uint64_t pick_address(const char *name, uint32_t side, size_t offset)
{
    if (!one_in(25))
        return (uintptr_t)memory[side] + offset;
    say(CALL, "%s=outside", name);
    return (uintptr_t)memory + sizeof(memory);
}

static void post_receive(uint32_t side)
{
    struct ibv_sge list[32] = {0};
    struct ibv_recv_wr wr = {++now.last_id, NULL, list, one_in(30) ? ar_countof(list) : 1};
    struct ibv_recv_wr *bad;

    list->length = one_in(8) ? PICK(0, 8, 100) : BYTES / 4;
    say(CALL, "receive #%u qp%u in %s sges=%d bytes=%u", (unsigned)wr.wr_id, side,
        state_names[state_of(side)], wr.num_sge, list->length);
    list->addr = pick_address("local", side, 0);
    list->lkey = pick_key("lkey", false);
    say_result(side && now.srq ? ibv_post_srq_recv(now.srq, &wr, &bad)
                               : ibv_post_recv(now.qps[side], &wr, &bad));
}

static enum ibv_wr_opcode pick_opcode(void)
{
    if (now.type == IBV_QPT_RC || one_in(20))
        return below(ar_countof(opcode_names));
    return now.type == IBV_QPT_UC ? below(IBV_WR_RDMA_READ) : IBV_WR_SEND + below(2);
}

/* Returns whether a completion is to come. */
static bool post_send(uint32_t side)
{
    const enum ibv_qp_state state = state_of(side);
    struct ibv_sge list[32] = {0};
    struct ibv_send_wr wr = {
        .wr_id = ++now.last_id, .sg_list = list, .num_sge = one_in(30) ? ar_countof(list) : 1};
    struct ibv_send_wr *bad;

    wr.opcode = pick_opcode();
    wr.send_flags = IBV_SEND_SIGNALED | (one_in(2) ? IBV_SEND_SOLICITED : 0);
    wr.imm_data = below(100);

    const bool is_atomic = wr.opcode >= IBV_WR_ATOMIC_CMP_AND_SWP;
    list->length =
        is_atomic ? 8 : PICK(0, 1, 8, 60, 1000, 1024, now.type == IBV_QPT_UD ? 500 : 3000);
    say(CALL, "%s #%u qp%u in %s sges=%d bytes=%u", opcode_names[wr.opcode], (unsigned)wr.wr_id,
        side, state_names[state], wr.num_sge, list->length);
    list->addr = pick_address("local", side, BYTES / 2);
    list->lkey = pick_key("lkey", false);
    if (now.type == IBV_QPT_UD) {
        wr.wr.ud.ah = now.ah;
        wr.wr.ud.remote_qpn = now.qps[!side]->qp_num;
        wr.wr.ud.remote_qkey = QKEY + one_in(10);
    } else if (is_atomic) {
        wr.wr.atomic.remote_addr = pick_address("remote", !side, BYTES / 4);
        wr.wr.atomic.rkey = pick_key("rkey", true);
        wr.wr.atomic.compare_add = below(2);
    } else if (wr.opcode != IBV_WR_SEND && wr.opcode != IBV_WR_SEND_WITH_IMM) {
        wr.wr.rdma.remote_addr = pick_address("remote", !side, BYTES / 4);
        wr.wr.rdma.rkey = pick_key("rkey", true);
    }
    /* Soft-RoCE refuses such a request, but keeps it in the queue. */
    now.needs_reset = state < IBV_QPS_RTS;
    return say_result(ibv_post_send(now.qps[side], &wr, &bad)) && state != IBV_QPS_SQD;
}

static void register_memory(void)
{
    const unsigned access = below(16);
    const size_t length = PICK(0, 1, BYTES);
    const bool is_mapped = !one_in(4);

    say(CALL, "register access=%#x bytes=%zu mapped=%d", access, length, is_mapped);
    struct ibv_mr *mr = ibv_reg_mr(now.pds[0], is_mapped ? memory : (void *)4096, length, access);
    if (say_result(mr ? 0 : errno))
        CHECK_OK(ibv_dereg_mr(mr));
}

static void create_cq(void)
{
    const int size = (int)PICK(0, 1, 100, INT32_MAX, UINT32_MAX);
    const int vector = (int)PICK(0, 0, 9999);

    say(CALL, "create-cq size=%d vector=%d", size, vector);
    struct ibv_cq *cq = ibv_create_cq(context, size, NULL, NULL, vector);
    if (say_result(cq ? 0 : errno))
        CHECK_OK(ibv_destroy_cq(cq));
}

static void create_qp(void)
{
    struct ibv_qp_init_attr init = {.send_cq = now.send_cq, .recv_cq = now.send_cq};
    uint32_t *const sizes[] = {&init.cap.max_send_wr, &init.cap.max_recv_wr, &init.cap.max_send_sge,
                               &init.cap.max_recv_sge, &init.cap.max_inline_data};

    init.qp_type = PICK(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_UD, 77);
    say(CALL, "create-qp type=%d", init.qp_type);
    for (size_t i = 0; i < ar_countof(sizes); i++) {
        *sizes[i] = one_in(4) ? PICK(0, 1 << 30) : 1;
        say(CALL, "%u", *sizes[i]);
    }
    struct ibv_qp *qp = ibv_create_qp(now.pds[0], &init);
    if (say_result(qp ? 0 : errno))
        CHECK_OK(ibv_destroy_qp(qp));
}

static void create_ah(void)
{
    struct ibv_ah_attr attr = attr_of(0).ah_attr;

    attr.port_num = (uint8_t)PICK(0, 1, 1, 2);
    attr.grh.sgid_index = (uint8_t)PICK(gid_index, gid_index, 200);
    say(CALL, "create-ah port=%d gid=%d", attr.port_num, attr.grh.sgid_index == gid_index);
    struct ibv_ah *ah = ibv_create_ah(now.pds[0], &attr);
    if (say_result(ah ? 0 : errno))
        CHECK_OK(ibv_destroy_ah(ah));
}

static void call_on_objects(uint32_t side)
{
    static void (*const creations[])(void) = {register_memory, create_cq, create_qp, create_ah};
    const uint32_t number = PICK(0, 2, 200, 1 << 30);

    switch (below(9)) {
    case 0:
        say(CALL, "destroy what is in use");
        say_result(ibv_dealloc_pd(now.pds[side]));
        say_result(ibv_destroy_cq(now.recv_cqs[side]));
        say_result(ibv_destroy_comp_channel(now.channel));
        break;
    case 1:
        say(CALL, "resize-cq size=%u", number == 2 ? 100 : number);
        say_result(ibv_resize_cq(now.recv_cqs[side], number == 2 ? 100 : (int)number));
        break;
    case 2:
        say(CALL, "srq-limit %u", number);
        if (now.srq)
            say_result(ibv_modify_srq(now.srq, &(struct ibv_srq_attr){.srq_limit = number},
                                      IBV_SRQ_LIMIT));
        break;
    case 3:
    case 4:
        say(CALL, "arm cq%u solicited=%d", side, number == 0);
        say_result(ibv_req_notify_cq(now.recv_cqs[side], number == 0));
        break;
    default:
        creations[below(ar_countof(creations))]();
    }
}

/* Episodes. */

static void set_up(void)
{
    now = (struct episode){.type = PICK(IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD)};
    for (size_t i = 0; i < sizeof(memory); i++)
        memory[i / BYTES][i % BYTES] = (uint8_t)(i % 251);
    CHECK((now.pds[0] = ibv_alloc_pd(context)) && (now.pds[1] = ibv_alloc_pd(context)));
    for (enum region region = 0; region < REGIONS; region++)
        CHECK(now.mrs[region] =
                  ibv_reg_mr(now.pds[region == OF_ANOTHER_PD], memory, sizeof(memory),
                             region == READ_ONLY ? IBV_ACCESS_REMOTE_READ : FULL_ACCESS));
    CHECK(now.channel = ibv_create_comp_channel(context));
    CHECK_OK(fcntl(now.channel->fd, F_SETFL, O_NONBLOCK));
    CHECK(now.send_cq = ibv_create_cq(context, 100, NULL, NULL, 0));
    if (now.type != IBV_QPT_UC && one_in(4))
        CHECK(now.srq = ibv_create_srq(now.pds[0],
                                       &(struct ibv_srq_init_attr){.attr = {DEPTH, MAX_SGE, 0}}));
    for (uint32_t side = 0; side < 2; side++) {
        CHECK(now.recv_cqs[side] = ibv_create_cq(context, 100, NULL, now.channel, 0));
        CHECK(now.qps[side] = ibv_create_qp(
                  now.pds[0], &(struct ibv_qp_init_attr){.send_cq = now.send_cq,
                                                         .recv_cq = now.recv_cqs[side],
                                                         .srq = side ? now.srq : NULL,
                                                         .cap = {DEPTH, DEPTH, MAX_SGE, MAX_SGE, 0},
                                                         .qp_type = now.type}));
    }
    CHECK(now.ah = ibv_create_ah(now.pds[0], (struct ibv_ah_attr[]){attr_of(0).ah_attr}));
}

static void tear_down(void)
{
    for (uint32_t side = 0; side < 2; side++)
        CHECK(!ibv_destroy_qp(now.qps[side]) && !ibv_destroy_cq(now.recv_cqs[side]));
    for (enum region region = 0; region < REGIONS; region++)
        CHECK_OK(ibv_dereg_mr(now.mrs[region]));
    CHECK(!ibv_destroy_ah(now.ah) && (!now.srq || !ibv_destroy_srq(now.srq)));
    CHECK(!ibv_destroy_cq(now.send_cq) && !ibv_destroy_comp_channel(now.channel));
    CHECK(!ibv_dealloc_pd(now.pds[0]) && !ibv_dealloc_pd(now.pds[1]));
}

void run_verbs_episode(void)
{
    static const char *const types[] = {
        [IBV_QPT_RC] = "RC", [IBV_QPT_UC] = "UC", [IBV_QPT_UD] = "UD"};

    if (!context)
        open_device();
    set_up();
    for (int step = 0; step < STEPS; step++) {
        const uint32_t side = below(2);
        const uint32_t choice = below(20);
        bool awaits_send = false;

        say(CALL, "%s%s:", types[now.type], now.srq ? "+SRQ" : "");
        if (!step || now.needs_reset)
            reconnect(one_in(4) ? below(IBV_QPS_RTS) : IBV_QPS_RTS);
        else if (choice < 6 && (state_of(side) == IBV_QPS_RTS || one_in(4)))
            awaits_send = post_send(side);
        else if (choice == 15 || (choice < 9 && state_of(side) != IBV_QPS_RTS))
            modify(side);
        else if (choice < 15 && state_of(side) == IBV_QPS_ERR && !one_in(8))
            reconnect(IBV_QPS_RTS);
        else if (choice < 15)
            post_receive(side);
        else
            call_on_objects(side);
        observe(awaits_send);
    }
    tear_down();
}
