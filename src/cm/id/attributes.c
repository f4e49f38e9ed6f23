#include "cm/id/attributes.h"

#include <infiniband/sa.h>

#include "base/log.h"
#include "cm/id/id.h"
#include "core/device/route.h"
#include "core/device/verbs.h"

enum {
    EXACTLY = 2, /* the selector of a path's MTU, rate and lifetime */
    REVERSIBLE = 0x80,
    LONGEST_ACK_TIMEOUT = 31,
};

static int set_reuse_address(struct ar_cm_id *id, bool reuse)
{
    if (id->state != AR_CM_ID_IDLE && (!reuse || id->state == AR_CM_ID_LISTENING))
        return ar_cm_id_refuse(id, "RDMA_OPTION_ID_REUSEADDR");
    id->options.reuse_address = reuse;
    if (id->claim.entry.link)
        ar_cm_id_claim_port(id, AR_CM_USE_SHARED);
    return 0;
}

static int set_one_family(struct ar_cm_id *id, bool one_family)
{
    if (id->state != AR_CM_ID_IDLE && id->state != AR_CM_ID_BOUND)
        return ar_cm_id_refuse(id, "RDMA_OPTION_ID_AFONLY");
    id->options.one_family_set = true;
    id->options.one_family = one_family;
    return 0;
}

static int set_ack_timeout(struct ar_cm_id *id, uint8_t timeout)
{
    if (id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_XRC_SEND)
        return ar_refuse(EINVAL, "RDMA_OPTION_ID_ACK_TIMEOUT: the id's QP waits for no ACK");
    if (timeout > LONGEST_ACK_TIMEOUT)
        return ar_refuse(EINVAL, "RDMA_OPTION_ID_ACK_TIMEOUT: %u is above %d", timeout,
                         LONGEST_ACK_TIMEOUT);
    id->options.ack_timeout_set = true;
    id->options.ack_timeout = timeout;
    return 0;
}

/* The program supplies the route in place of rdma_resolve_route. */
static int set_path(struct ar_cm_id *id, const struct ibv_path_data *paths, size_t size)
{
    const uint32_t usable = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;

    for (size_t i = 0; i < size / sizeof(*paths); i++) {
        const struct ibv_path_record *path = &paths[i].path;
        const enum ibv_mtu mtu = path->mtu & 0x3f;

        if (paths[i].flags != usable)
            continue;
        const int error = ar_cm_id_resolve_route(id);
        if (error)
            return error;
        id->route.address.traffic_class = path->tclass;
        id->route.address.sl = be16toh(path->qosclass_sl) & 0xf;
        if (mtu >= IBV_MTU_256 && mtu < id->route.mtu)
            id->route.mtu = mtu;
        return 0;
    }
    return ar_refuse(EINVAL, "RDMA_OPTION_IB_PATH: no path is primary and goes both ways");
}

int ar_cm_id_set_option(struct ar_cm_id *id, uint32_t level, uint32_t name, const void *value,
                        size_t size)
{
    const bool is_byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;
    const size_t expected = is_byte ? sizeof(uint8_t) : sizeof(int);

    if (size && !value)
        return ar_refuse(EFAULT, "rdma_set_option: the value is NULL");
    if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH)
        return set_path(id, value, size);
    if (level != RDMA_OPTION_ID || name > RDMA_OPTION_ID_ACK_TIMEOUT)
        return ar_decline(ENOSYS, "rdma_set_option: level %u has no option %u", level, name);
    if (size != expected)
        return ar_refuse(EINVAL, "rdma_set_option: option %u takes %zu bytes, not %zu", name,
                         expected, size);
    if (name == RDMA_OPTION_ID_REUSEADDR)
        return set_reuse_address(id, *(const int *)value);
    if (name == RDMA_OPTION_ID_AFONLY)
        return set_one_family(id, *(const int *)value);
    if (name == RDMA_OPTION_ID_ACK_TIMEOUT)
        return set_ack_timeout(id, *(const uint8_t *)value);
    id->options.type_of_service = *(const uint8_t *)value;
    return 0;
}

uint8_t ar_cm_id_ack_timeout(const struct ar_cm_id *id)
{
    if (id->options.ack_timeout_set)
        return id->options.ack_timeout;
    return id->ib_id ? id->ib_id->machine.qp_params.ack_timeout : AR_CM_ACK_TIMEOUT;
}

void ar_cm_id_query_address(const struct ar_cm_id *id, bool as_gids,
                            struct rdma_ucm_query_addr_resp *response)
{
    struct ar_cm_address from = id->source;
    struct ar_cm_address to = id->destination;

    if (as_gids) {
        from.family = to.family = AF_IB;
        from.gid = id->route.address.sgid;
        to.gid = id->route.address.dgid;
    }
    response->src_size =
        ar_cm_address_write(&from, &response->src_addr, sizeof(response->src_addr));
    response->dst_size = ar_cm_address_write(&to, &response->dst_addr, sizeof(response->dst_addr));
    if (id->route.device) {
        response->node_guid = ar_device_guid(id->route.device);
        response->ibdev_index = (uint32_t)ar_device_index(id->route.device);
        response->port_num = AR_PORT;
        response->pkey = AR_DEFAULT_PKEY;
    }
}

static struct ib_user_path_rec path_of(const struct ar_cm_id *id)
{
    const struct ar_address *address = &id->route.address;
    const uint8_t ack_timeout = ar_cm_id_ack_timeout(id);
    struct ib_user_path_rec path = {
        .dlid = htobe16(ar_route_lid(id->route.device, &address->dgid)),
        .slid = htobe16(ar_device_lid(id->route.device)),
        .flow_label = htobe32(address->flow_label),
        .reversible = true,
        .mtu = id->route.mtu,
        .pkey = htobe16(AR_DEFAULT_PKEY),
        .hop_limit = address->hop_limit,
        .traffic_class = address->traffic_class,
        .numb_path = 1,
        .sl = address->sl,
        .mtu_selector = EXACTLY,
        .rate_selector = EXACTLY,
        .rate = IBV_RATE_100_GBPS,
        .packet_life_time_selector = EXACTLY,
        .packet_life_time = ack_timeout ? ack_timeout - 1 : 0, /* an ACK takes two lifetimes */
    };

    memcpy(path.sgid, &address->sgid, sizeof(path.sgid));
    memcpy(path.dgid, &address->dgid, sizeof(path.dgid));
    return path;
}

uint32_t ar_cm_id_query_path(const struct ar_cm_id *id, struct ib_path_rec_data *data)
{
    if (id->state < AR_CM_ID_ROUTE_RESOLVED)
        return 0;

    const struct ib_user_path_rec path = path_of(id);
    const struct ibv_path_record record = {
        .service_id = htobe64(ar_cm_service_id(
            id->ib_id && id->ib_id->machine.passive ? &id->source : &id->destination)),
        .dgid = id->route.address.dgid,
        .sgid = id->route.address.sgid,
        .dlid = path.dlid,
        .slid = path.slid,
        .flowlabel_hoplimit = htobe32(be32toh(path.flow_label) << 8 | path.hop_limit),
        .tclass = path.traffic_class,
        .reversible_numpath = REVERSIBLE | path.numb_path,
        .pkey = path.pkey,
        .qosclass_sl = htobe16(path.sl),
        .mtu = (uint8_t)(EXACTLY << 6 | path.mtu),
        .rate = EXACTLY << 6 | path.rate,
        .packetlifetime = EXACTLY << 6 | path.packet_life_time,
    };
    data->flags = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
    memcpy(data->path_rec, &record, sizeof(data->path_rec));
    return 1;
}

void ar_cm_id_query_route(const struct ar_cm_id *id, struct rdma_ucm_query_route_resp *response)
{
    ar_cm_address_write(&id->source, &response->src_addr, sizeof(response->src_addr));
    ar_cm_address_write(&id->destination, &response->dst_addr, sizeof(response->dst_addr));
    if (!id->route.device)
        return;
    response->node_guid = ar_device_guid(id->route.device);
    response->ibdev_index = (uint32_t)ar_device_index(id->route.device);
    response->port_num = AR_PORT;
    response->num_paths = id->state >= AR_CM_ID_ROUTE_RESOLVED;
    response->ib_route[0] = path_of(id);
}

static void describe_init(const struct ar_cm_id *id, struct ib_uverbs_qp_attr *attr)
{
    attr->qp_attr_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    attr->port_num = AR_PORT;
    if (id->qp_type == IBV_QPT_UD) {
        attr->qp_attr_mask |= IBV_QP_QKEY;
        attr->qkey = AR_CM_QKEY;
        return;
    }
    attr->qp_attr_mask |= IBV_QP_ACCESS_FLAGS;
    if (id->ib_id)
        attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    if (id->ib_id && id->ib_id->machine.qp_params.responder_resources)
        attr->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
                                 AR_ACCESS_FLUSH_GLOBAL | AR_ACCESS_FLUSH_PERSISTENT;
}

/* The RNR timer is left at 0, which is 655 ms, as rdma_accept(3) says. */
static void describe_rtr(const struct ar_cm_id *id, struct ib_uverbs_qp_attr *attr)
{
    const struct ar_cm_qp_params *params = &id->ib_id->machine.qp_params;

    attr->qp_attr_mask =
        IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    ar_cm_route_describe(&id->route, &attr->ah_attr);
    attr->path_mtu = id->route.mtu;
    attr->dest_qp_num = params->remote_qpn;
    attr->rq_psn = id->ib_id->machine.receive_psn;
    if (id->qp_type == IBV_QPT_RC || id->qp_type == IBV_QPT_XRC_RECV) {
        attr->qp_attr_mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        attr->max_dest_rd_atomic = params->responder_resources;
    }
}

static void describe_rts(const struct ar_cm_id *id, struct ib_uverbs_qp_attr *attr)
{
    const struct ar_cm_qp_params *params = &id->ib_id->machine.qp_params;

    attr->qp_attr_mask = IBV_QP_STATE | IBV_QP_SQ_PSN;
    attr->sq_psn = params->send_psn;
    if (id->qp_type == IBV_QPT_UC)
        return;
    attr->qp_attr_mask |= IBV_QP_TIMEOUT;
    attr->timeout = ar_cm_id_ack_timeout(id);
    if (id->qp_type == IBV_QPT_XRC_RECV)
        return;
    attr->qp_attr_mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    attr->retry_cnt = params->retry_count;
    attr->rnr_retry = params->rnr_retry_count;
    attr->max_rd_atomic = params->initiator_depth;
}

int ar_cm_id_init_qp_attr(const struct ar_cm_id *id, enum ibv_qp_state state,
                          struct ib_uverbs_qp_attr *attr)
{
    attr->qp_state = state;
    if (!id->route.device)
        return ar_refuse(EINVAL, "rdma_init_qp_attr: the id is bound to no device yet");
    if (!id->ib_id || id->qp_type == IBV_QPT_UD) {
        describe_init(id, attr);
        return 0;
    }

    const enum ar_cm_state progress = id->ib_id->machine.state;
    const enum ar_cm_state earliest = state == IBV_QPS_INIT ? AR_CM_REQ_SENT : AR_CM_REQ_RECEIVED;
    if (progress < earliest || progress > AR_CM_ESTABLISHED)
        return ar_cm_id_refuse(id, "rdma_cm: preparing the QP");
    if (state == IBV_QPS_INIT)
        describe_init(id, attr);
    else if (state == IBV_QPS_RTR)
        describe_rtr(id, attr);
    else if (state == IBV_QPS_RTS)
        describe_rts(id, attr);
    else
        return ar_refuse(EINVAL, "rdma_init_qp_attr: the state must be INIT, RTR or RTS");
    return 0;
}
