#include "fixture.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/qp_steps.h"
#include "base/sys.h"
#include "core/device/derived_verbs.h"
#include "core/host/bus_protocol.h"
#include "core/host/kernel.h"
#include "core/setup.h"
#include "core/verbs/context.h"
#include "core/verbs/cq.h"
#include "core/verbs/mr.h"
#include "core/verbs/pd.h"
#include "core/verbs/qp.h"
#include "core/verbs/srq.h"
#include "link/local/local.h"

uint64_t fixture_now_ns = AR_SECOND;
struct ibv_pd *fixture_pd;
const char *fixture_context = "";

struct ar_device fixture_device;
static struct fixture_end *connecting;

void fixture_fail(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: failed: %s %s\n", file, line, condition, fixture_context);
    abort();
}

static void carry(struct ar_carrier *carrier, const struct ar_address *address,
                  const struct ar_frame *frames, size_t count)
{
    struct fixture_end *end = ar_container_of(carrier, struct fixture_end, carrier);

    (void)address;
    FIXTURE_CHECK(count >= 1 && count <= AR_CARRIER_BATCH);
    for (size_t i = 0; i < count; i++)
        end->sent(end, &frames[i]);
}

static int attach(struct ar_qp *qp)
{
    ar_transport_open(&connecting->transport, qp, &connecting->carrier);
    connecting->from_peer = (struct ar_address){.sgid = qp->address.dgid, .dgid = qp->address.sgid};
    qp->link_state[AR_LINK_ROCE] = &connecting->transport;
    return 0;
}

static void detach(struct ar_qp *qp)
{
    ar_transport_close(qp->link_state[AR_LINK_ROCE]);
    qp->link_state[AR_LINK_ROCE] = NULL;
}

static enum ar_send_result send_request(struct ar_qp *qp, struct ar_wqe *wqe,
                                        const struct ar_buffer *buffer)
{
    return ar_transport_send(qp->link_state[AR_LINK_ROCE], wqe, buffer, fixture_now_ns);
}

static void end_burst(struct ar_qp *qp)
{
    if (qp->link_state[AR_LINK_ROCE])
        ar_transport_end_burst(qp->link_state[AR_LINK_ROCE]);
}

static int add_links(struct ar_device *device)
{
    static const struct ar_link link = {
        .attach = attach, .detach = detach, .send = send_request, .end_burst = end_burst};

    device->port.links[AR_LINK_ROCE] = &link;
    return ar_local_link_add(device);
}

static void open_device(void)
{
    static struct ar_host host = {.ops = &ar_kernel_host_ops, .socket_prefix = AR_SOCKET_PREFIX};

    setenv("ANYRDMA_LOG", "off", 0);
    setenv("ANYRDMA_ZEROCOPY", "off", 1);
    ar_device_init(&fixture_device, &(struct ar_device_config){.identity = ar_own_identity(),
                                                               .host = &host,
                                                               .has_wire = true,
                                                               .wire_only = true,
                                                               .add_parts = add_links});

    struct ibv_context *context = ar_open_device(&fixture_device.ibv);
    FIXTURE_CHECK(context && (fixture_pd = ar_alloc_pd(context)));
}

static void make_xrc_receiver(struct fixture_end *end)
{
    struct ibv_xrcd_init_attr domain = {
        .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
        .fd = -1,
        .oflags = O_CREAT,
    };

    FIXTURE_CHECK((end->xrcd = ibv_open_xrcd(fixture_pd->context, &domain)));

    struct ibv_srq_init_attr_ex init = {
        .attr = {.max_wr = FIXTURE_DEPTH, .max_sge = 1},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = fixture_pd,
        .xrcd = end->xrcd,
        .cq = end->recv_cq,
    };
    FIXTURE_CHECK((end->srq = ar_create_srq_ex(fixture_pd->context, &init)));
    FIXTURE_CHECK(ar_get_srq_num(end->srq, &end->srq_number) == 0);
}

void fixture_open(struct fixture_end *end, enum ibv_qp_type type, size_t bytes,
                  void (*sent)(struct fixture_end *end, const struct ar_frame *frame))
{
    if (!fixture_pd)
        open_device();
    *end = (struct fixture_end){
        .send_cq = ar_create_cq(fixture_pd->context, FIXTURE_DEPTH, NULL, NULL, 0),
        .recv_cq = ar_create_cq(fixture_pd->context, FIXTURE_DEPTH, NULL, NULL, 0),
        .carrier.send = carry,
        .sent = sent,
    };
    FIXTURE_CHECK(end->send_cq && end->recv_cq);
    /* Its addresses start at 0, so it must start a page. */
    FIXTURE_CHECK(posix_memalign((void **)&end->memory, ar_page_size(), bytes) == 0);
    memset(end->memory, 0, bytes);
    end->mr = ar_reg_mr_iova2(fixture_pd, end->memory, bytes, 0,
                              IBV_ACCESS_LOCAL_WRITE | FIXTURE_REMOTE_ACCESS);

    struct ibv_qp_init_attr_ex init = {
        .send_cq = end->send_cq,
        .recv_cq = end->recv_cq,
        .cap = {FIXTURE_DEPTH, FIXTURE_DEPTH, 2, 1, 0},
        .qp_type = type,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = fixture_pd,
    };
    if (type == IBV_QPT_XRC_RECV) {
        make_xrc_receiver(end);
        init = (struct ibv_qp_init_attr_ex){
            .qp_type = type, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = end->xrcd};
    }
    end->qp = ar_create_qp_ex(fixture_pd->context, &init);
    FIXTURE_CHECK(end->mr && end->qp);
}

struct ibv_qp_attr fixture_defaults(void)
{
    return (struct ibv_qp_attr){
        .path_mtu = IBV_MTU_256,
        .dest_qp_num = 0x4321,
        .max_rd_atomic = 4,
        .max_dest_rd_atomic = 4,
        .min_rnr_timer = 12,
        .timeout = 14,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };
}

void fixture_connect(struct fixture_end *end, struct ibv_qp_attr attr)
{
    const enum ibv_qp_type type = end->qp->qp_type;
    const enum ibv_qp_state last = type == IBV_QPT_XRC_RECV ? IBV_QPS_RTR : IBV_QPS_RTS;

    connecting = end;
    attr.port_num = attr.ah_attr.port_num = AR_PORT;
    attr.qkey = FIXTURE_QKEY;
    attr.qp_access_flags = FIXTURE_REMOTE_ACCESS;
    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= last; attr.qp_state++)
        FIXTURE_CHECK(ar_modify_qp(end->qp, &attr, ar_qp_step_mask(type, attr.qp_state)) == 0);
}

void fixture_close(struct fixture_end *end)
{
    FIXTURE_CHECK(ar_destroy_qp(end->qp) == 0);
    FIXTURE_CHECK(!end->srq || (ar_destroy_srq(end->srq) == 0 && ibv_close_xrcd(end->xrcd) == 0));
    FIXTURE_CHECK(ar_destroy_cq(end->send_cq) == 0 && ar_destroy_cq(end->recv_cq) == 0);
    FIXTURE_CHECK(ar_dereg_mr(end->mr) == 0);
    free(end->memory);
}

struct ibv_sge fixture_sge(const struct fixture_end *end, size_t offset, uint32_t length)
{
    return (struct ibv_sge){offset, length, end->mr->lkey};
}

int fixture_post_receive(struct fixture_end *end, uint64_t wr_id, size_t offset, uint32_t length)
{
    struct ibv_sge sge = fixture_sge(end, offset, length);
    struct ibv_recv_wr wr = {.wr_id = wr_id, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;

    return end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad) : ibv_post_recv(end->qp, &wr, &bad);
}

int fixture_post_send(struct fixture_end *end, struct ibv_send_wr *wr)
{
    struct ibv_send_wr *bad;

    return ibv_post_send(end->qp, wr, &bad);
}

static struct ar_engine *enter(const struct fixture_end *end)
{
    return ar_qp_engine(ar_qp_enter_number(&fixture_device, end->qp->qp_num));
}

void fixture_receive(struct fixture_end *end, const uint8_t *data, size_t length)
{
    const struct ar_inbound inbound = {&end->from_peer, data, length};
    struct ar_engine *engine = enter(end);

    ar_transport_receive(&end->transport, &inbound, fixture_now_ns);
    ar_engine_leave(engine);
}

bool fixture_settle(struct fixture_end *end, bool may_hold)
{
    struct ar_engine *engine = enter(end);
    const bool held = ar_transport_settle(&end->transport, may_hold, fixture_now_ns);

    ar_engine_leave(engine);
    return held;
}

void fixture_tick(struct fixture_end *end)
{
    struct ar_engine *engine = enter(end);

    ar_transport_tick(&end->transport, fixture_now_ns);
    ar_engine_leave(engine);
}

void fixture_take_turn(struct fixture_end *end)
{
    struct ar_engine *engine = enter(end);

    ar_transport_take_turn(&end->transport, fixture_now_ns);
    ar_transport_settle(&end->transport, false, fixture_now_ns);
    ar_engine_leave(engine);
}
