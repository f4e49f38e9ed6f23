#include "bed.h"

#include <fcntl.h>

#include "base/sys.h"
#include "cli/qp_steps.h"
#include "core/verbs.h"
#include "link/local/local.h"

uint64_t bed_now_ns = AR_SECOND;
struct ibv_pd *bed_pd;
const char *bed_context = "";

static struct bed_end *connecting;

void bed_fail(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: failed: %s %s\n", file, line, condition, bed_context);
    abort();
}

static void carry(struct ar_carrier *carrier, const struct ar_address *address,
                  const struct ar_frame *frames, size_t count)
{
    struct bed_end *end = ar_container_of(carrier, struct bed_end, carrier);

    (void)address;
    BED_CHECK(count >= 1 && count <= AR_CARRIER_BATCH);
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
    return ar_transport_send(qp->link_state[AR_LINK_ROCE], wqe, buffer, bed_now_ns);
}

static void flush(struct ar_qp *qp)
{
    if (qp->link_state[AR_LINK_ROCE])
        ar_transport_flush(qp->link_state[AR_LINK_ROCE]);
}

static void open_device(void)
{
    static const struct ar_link link = {
        .takes_local_traffic = true,
        .attach = attach,
        .detach = detach,
        .send = send_request,
        .flush = flush,
    };

    setenv("ANYRDMA_LOG", "off", 0);
    setenv("ANYRDMA_ZEROCOPY", "off", 1);
    ar_local_link_register();
    ar_links[AR_LINK_ROCE] = &link;

    struct ibv_context *context = ar_open_device(ar_device());
    BED_CHECK(context && (bed_pd = ar_alloc_pd(context)));
}

static void make_xrc_receiver(struct bed_end *end)
{
    struct ibv_xrcd_init_attr domain = {
        .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
        .fd = -1,
        .oflags = O_CREAT,
    };

    BED_CHECK((end->xrcd = ibv_open_xrcd(bed_pd->context, &domain)));

    struct ibv_srq_init_attr_ex init = {
        .attr = {.max_wr = BED_DEPTH, .max_sge = 1},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = bed_pd,
        .xrcd = end->xrcd,
        .cq = end->recv_cq,
    };
    BED_CHECK((end->srq = ar_create_srq_ex(bed_pd->context, &init)));
    BED_CHECK(ar_get_srq_num(end->srq, &end->srq_number) == 0);
}

void bed_open(struct bed_end *end, enum ibv_qp_type type, size_t bytes,
              void (*sent)(struct bed_end *end, const struct ar_frame *frame))
{
    if (!bed_pd)
        open_device();
    *end = (struct bed_end){
        .send_cq = ar_create_cq(bed_pd->context, BED_DEPTH, NULL, NULL, 0),
        .recv_cq = ar_create_cq(bed_pd->context, BED_DEPTH, NULL, NULL, 0),
        .carrier.send = carry,
        .sent = sent,
    };
    BED_CHECK(end->send_cq && end->recv_cq);
    /* Its addresses start at 0, so it must start a page. */
    BED_CHECK(posix_memalign((void **)&end->memory, ar_page_size(), bytes) == 0);
    memset(end->memory, 0, bytes);
    end->mr =
        ar_reg_mr_iova2(bed_pd, end->memory, bytes, 0, IBV_ACCESS_LOCAL_WRITE | BED_REMOTE_ACCESS);

    struct ibv_qp_init_attr_ex init = {
        .send_cq = end->send_cq,
        .recv_cq = end->recv_cq,
        .cap = {BED_DEPTH, BED_DEPTH, 2, 1, 0},
        .qp_type = type,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = bed_pd,
    };
    if (type == IBV_QPT_XRC_RECV) {
        make_xrc_receiver(end);
        init = (struct ibv_qp_init_attr_ex){
            .qp_type = type, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = end->xrcd};
    }
    end->qp = ar_create_qp_ex(bed_pd->context, &init);
    BED_CHECK(end->mr && end->qp);
}

struct ibv_qp_attr bed_defaults(void)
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

void bed_connect(struct bed_end *end, struct ibv_qp_attr attr)
{
    const enum ibv_qp_type type = end->qp->qp_type;
    const enum ibv_qp_state last = type == IBV_QPT_XRC_RECV ? IBV_QPS_RTR : IBV_QPS_RTS;

    connecting = end;
    attr.port_num = attr.ah_attr.port_num = AR_PORT;
    attr.qkey = BED_QKEY;
    attr.qp_access_flags = BED_REMOTE_ACCESS;
    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= last; attr.qp_state++)
        BED_CHECK(ar_modify_qp(end->qp, &attr, ar_qp_step_mask(type, attr.qp_state)) == 0);
}

void bed_close(struct bed_end *end)
{
    BED_CHECK(ar_destroy_qp(end->qp) == 0);
    BED_CHECK(!end->srq || (ar_destroy_srq(end->srq) == 0 && ibv_close_xrcd(end->xrcd) == 0));
    BED_CHECK(ar_destroy_cq(end->send_cq) == 0 && ar_destroy_cq(end->recv_cq) == 0);
    BED_CHECK(ar_dereg_mr(end->mr) == 0);
    free(end->memory);
}

struct ibv_sge bed_sge(const struct bed_end *end, size_t offset, uint32_t length)
{
    return (struct ibv_sge){offset, length, end->mr->lkey};
}

int bed_post_receive(struct bed_end *end, uint64_t wr_id, size_t offset, uint32_t length)
{
    struct ibv_sge sge = bed_sge(end, offset, length);
    struct ibv_recv_wr wr = {.wr_id = wr_id, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;

    return end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad) : ibv_post_recv(end->qp, &wr, &bad);
}

int bed_post_send(struct bed_end *end, struct ibv_send_wr *wr)
{
    struct ibv_send_wr *bad;

    return ibv_post_send(end->qp, wr, &bad);
}

static struct ar_engine *enter(const struct bed_end *end)
{
    return ar_qp_engine(ar_qp_enter_number(end->qp->qp_num));
}

void bed_receive(struct bed_end *end, const uint8_t *data, size_t length)
{
    const struct ar_inbound inbound = {&end->from_peer, data, length};
    struct ar_engine *engine = enter(end);

    ar_transport_receive(&end->transport, &inbound, bed_now_ns);
    ar_engine_leave(engine);
}

bool bed_settle(struct bed_end *end, bool may_hold)
{
    struct ar_engine *engine = enter(end);
    const bool held = ar_transport_settle(&end->transport, may_hold, bed_now_ns);

    ar_engine_leave(engine);
    return held;
}

void bed_tick(struct bed_end *end)
{
    struct ar_engine *engine = enter(end);

    ar_transport_tick(&end->transport, bed_now_ns);
    ar_engine_leave(engine);
}
