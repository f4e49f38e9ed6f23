#include "local_program.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "core/device/derived_verbs.h"
#include "core/device/polling.h"
#include "core/queue/qp.h"
#include "core/verbs/ah.h"
#include "core/verbs/context.h"
#include "core/verbs/cq.h"
#include "core/verbs/mr.h"
#include "core/verbs/pd.h"
#include "core/verbs/qp.h"
#include "core/verbs/srq.h"
#include "fake_peer.h"
#include "fuzzer.h"

enum {
    DEPTH = 16,
    CQ_DEPTH = 8 * DEPTH,
    REMOTE_ACCESS = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

struct program program;

static struct ibv_pd *pd;
static struct ibv_ah_attr own_address = {.port_num = AR_PORT, .is_global = 1};
static struct ibv_ah *ah;
static struct run {
    enum program_kind kind;
    uint8_t rnr_retry;
    struct ibv_cq *send_cq;
    struct ibv_cq *recv_cq;
    struct ibv_xrcd *xrcd;
    struct ibv_srq *srq;
    uint64_t posted[PROGRAM_QPS];
    uint64_t completed[PROGRAM_QPS];
    uint32_t tags;
} run;

/* Shared, so that the device leaves the pages where they are. */
static struct ibv_mr *register_fenced(int protection, unsigned int access)
{
    char *memory =
        mmap(NULL, 3 * PROGRAM_REGION_BYTES, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    FUZZ_CHECK(memory != MAP_FAILED);
    memory += PROGRAM_REGION_BYTES;
    FUZZ_CHECK(mprotect(memory, PROGRAM_REGION_BYTES, protection) == 0);
    return ar_reg_mr_iova2(pd, memory, PROGRAM_REGION_BYTES, 0, access);
}

static void open_device(void)
{
    setenv("ANYRDMA_LOG", "off", 0);
    fake_device_init();

    struct ibv_context *context = ar_open_device(&fake.device.ibv);
    FUZZ_CHECK(context && (pd = ar_alloc_pd(context)));
    FUZZ_CHECK(ar_query_gid(context, AR_PORT, 0, &own_address.grh.dgid) == 0);
    ah = ar_create_ah(pd, &own_address);
    program.readable = register_fenced(PROT_READ, IBV_ACCESS_REMOTE_READ);
    program.writable =
        register_fenced(PROT_READ | PROT_WRITE, IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS);
    FUZZ_CHECK(ah && program.readable && program.writable);
    /* For good: an input must do the same each time. */
    ar_progress_pause();
}

static void create_srq(void)
{
    struct ibv_xrcd_init_attr domain = {
        .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
        .fd = -1,
        .oflags = O_CREAT,
    };
    struct ibv_srq_init_attr_ex init = {
        .attr = {.max_wr = DEPTH, .max_sge = 1},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = run.kind == PROGRAM_XRC_RECV ? IBV_SRQT_XRC : IBV_SRQT_TM,
        .pd = pd,
        .cq = run.recv_cq,
        .tm_cap = {DEPTH, DEPTH},
    };

    if (run.kind == PROGRAM_XRC_RECV)
        FUZZ_CHECK((init.xrcd = run.xrcd = ibv_open_xrcd(pd->context, &domain)));
    init.comp_mask |= run.xrcd ? IBV_SRQ_INIT_ATTR_XRCD : IBV_SRQ_INIT_ATTR_TM;
    FUZZ_CHECK((run.srq = ar_create_srq_ex(pd->context, &init)));
    FUZZ_CHECK(!run.xrcd || ar_get_srq_num(run.srq, &program.srq_number) == 0);
}

static struct ibv_qp *create_qp(enum ibv_qp_type type, struct ibv_srq *srq)
{
    struct ibv_qp_init_attr_ex init = {
        .send_cq = run.send_cq,
        .recv_cq = run.recv_cq,
        .srq = srq,
        .cap = {DEPTH, DEPTH, 1, 1, 0},
        .qp_type = type,
        .sq_sig_all = 1,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = pd,
    };

    if (type == IBV_QPT_XRC_RECV)
        init = (struct ibv_qp_init_attr_ex){
            .qp_type = type, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = run.xrcd};
    return ar_create_qp_ex(pd->context, &init);
}

static void move(size_t qp, enum ibv_qp_state state, int mask)
{
    struct ibv_qp_attr attr = {
        .qp_state = state,
        .path_mtu = IBV_MTU_1024,
        .qkey = PROGRAM_QKEY,
        .dest_qp_num = FAKE_FIRST_QPN + qp,
        .qp_access_flags = REMOTE_ACCESS,
        .ah_attr = own_address,
        .max_rd_atomic = 4,
        .max_dest_rd_atomic = 4,
        .port_num = AR_PORT,
        .timeout = 14,
        .retry_cnt = 7,
        .rnr_retry = run.rnr_retry,
    };

    /* A request that was waiting can fail the QP as soon as it is ready to receive. */
    if (ar_modify_qp(program.qps[qp], &attr, IBV_QP_STATE | mask))
        FUZZ_CHECK(state == IBV_QPS_RTS && ar_to_qp(program.qps[qp])->state == IBV_QPS_ERR);
}

void program_reconnect(size_t qp)
{
    const enum ibv_qp_type type = program.qps[qp]->qp_type;
    const bool reliable = type != IBV_QPT_UD && type != IBV_QPT_UC;
    const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    const int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    const int requester =
        IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

    move(qp, IBV_QPS_RESET, 0);
    run.completed[qp] = run.posted[qp];
    move(qp, IBV_QPS_INIT,
         IBV_QP_PORT | IBV_QP_PKEY_INDEX |
             (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
    move(qp, IBV_QPS_RTR,
         (type == IBV_QPT_UD ? 0 : path) | (reliable && type != IBV_QPT_XRC_SEND ? responder : 0));
    if (type != IBV_QPT_XRC_RECV)
        move(qp, IBV_QPS_RTS, IBV_QP_SQ_PSN | (reliable ? requester : 0));
}

void program_open(enum program_kind kind, uint8_t rnr_retry)
{
    static const enum ibv_qp_type types[PROGRAM_KINDS] = {
        IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV, IBV_QPT_RC};

    if (!pd)
        open_device();
    fake_peer_start();
    run = (struct run){.kind = kind,
                       .rnr_retry = rnr_retry,
                       .send_cq = ar_create_cq(pd->context, CQ_DEPTH, NULL, NULL, 0),
                       .recv_cq = ar_create_cq(pd->context, CQ_DEPTH, NULL, NULL, 0)};
    FUZZ_CHECK(run.send_cq && run.recv_cq);
    if (kind == PROGRAM_XRC_RECV || kind == PROGRAM_TAG_MATCHING)
        create_srq();
    program.qps[0] = create_qp(types[kind], run.srq);
    program.qps[1] = create_qp(IBV_QPT_RC, NULL);
    for (size_t qp = 0; qp < PROGRAM_QPS; qp++) {
        FUZZ_CHECK(program.qps[qp]);
        program_reconnect(qp);
    }
}

void program_close(void)
{
    for (int second = 0; second < 3; second++)
        program_wait(AR_SECOND);
    program_poll();
    for (size_t qp = 0; qp < PROGRAM_QPS; qp++) {
        FUZZ_CHECK(run.completed[qp] == run.posted[qp]);
        FUZZ_CHECK(ar_destroy_qp(program.qps[qp]) == 0);
    }
    FUZZ_CHECK(!run.srq || ar_destroy_srq(run.srq) == 0);
    FUZZ_CHECK(!run.xrcd || ibv_close_xrcd(run.xrcd) == 0);
    FUZZ_CHECK(ar_destroy_cq(run.send_cq) == 0 && ar_destroy_cq(run.recv_cq) == 0);
}

struct ar_engine *program_engine(void)
{
    return ar_engine_of(&ar_to_cq(run.send_cq)->member);
}

/* It ends where the region does. */
static struct ibv_sge buffer_of(uint32_t length)
{
    length = (uint32_t)ar_min(length, PROGRAM_REGION_BYTES);
    return (struct ibv_sge){PROGRAM_REGION_BYTES - length, length, program.writable->lkey};
}

void program_post_send(size_t qp, struct ibv_send_wr wr, uint32_t length)
{
    struct ibv_sge sge = buffer_of(length);
    struct ibv_send_wr *bad;

    wr.wr_id = run.posted[qp];
    wr.sg_list = &sge;
    wr.num_sge = 1;
    wr.qp_type.xrc.remote_srqn = FAKE_FIRST_QPN + PROGRAM_QPS;
    if (program.qps[qp]->qp_type == IBV_QPT_UD) {
        wr.wr.ud.ah = ah;
        wr.wr.ud.remote_qpn = FAKE_FIRST_QPN;
    }
    run.posted[qp] += ibv_post_send(program.qps[qp], &wr, &bad) == 0;
}

/* The id of a receive is its length. */
void program_post_receive(size_t qp, uint32_t length)
{
    struct ibv_sge sge = buffer_of(length);
    struct ibv_recv_wr wr = {.wr_id = sge.length, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;

    if (run.srq && qp == 0)
        ibv_post_srq_recv(run.srq, &wr, &bad);
    else
        ibv_post_recv(program.qps[qp], &wr, &bad);
}

void program_add_tag(uint64_t tag, uint32_t length)
{
    struct ibv_sge sge = buffer_of(length);
    struct ibv_ops_wr wr = {.opcode = IBV_WR_TAG_ADD,
                            .tm.add = {sge.length, &sge, 1, htobe64(tag), UINT64_MAX}};
    struct ibv_ops_wr *bad;

    /* No more than the CQ can report, with two completions for a rendezvous. */
    if (run.kind == PROGRAM_TAG_MATCHING && run.tags++ < DEPTH)
        FUZZ_CHECK(ibv_post_srq_ops(run.srq, &wr, &bad) == 0);
}

void program_poll(void)
{
    struct ibv_wc wc;

    while (ibv_poll_cq(run.send_cq, 1, &wc) == 1) {
        const size_t qp = wc.qp_num == program.qps[1]->qp_num;

        FUZZ_CHECK(run.completed[qp] < run.posted[qp] && wc.wr_id == run.completed[qp]++);
    }
    while (ibv_poll_cq(run.recv_cq, 1, &wc) == 1)
        FUZZ_CHECK(wc.status || wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM || wc.byte_len <= wc.wr_id);
}

void program_wait(uint64_t time_ns)
{
    struct ar_engine *engine = program_engine();

    fake.now_ns += time_ns;
    engine->tick_task.run(&engine->tick_task);
    ar_serve_requested(&fake.device);
    engine->timer_task.run(&engine->timer_task);
}
