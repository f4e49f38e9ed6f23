#include "core/queue/qp_modify.h"

#include "core/device/route.h"
#include "core/queue/qp_check.h"
#include "core/queue/qp_state.h"
#include "core/queue/sq.h"

static void store_attributes(struct ibv_qp_attr *own, const struct ibv_qp_attr *attr, int mask)
{
#define STORE(bit, name) (own->name = (mask & (bit) ? attr : own)->name)
    STORE(IBV_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify);
    STORE(IBV_QP_ACCESS_FLAGS, qp_access_flags);
    STORE(IBV_QP_PORT, port_num);
    STORE(IBV_QP_QKEY, qkey);
    STORE(IBV_QP_AV, ah_attr);
    STORE(IBV_QP_PATH_MTU, path_mtu);
    STORE(IBV_QP_TIMEOUT, timeout);
    STORE(IBV_QP_RETRY_CNT, retry_cnt);
    STORE(IBV_QP_RNR_RETRY, rnr_retry);
    STORE(IBV_QP_RQ_PSN, rq_psn);
    STORE(IBV_QP_SQ_PSN, sq_psn);
    STORE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic);
    STORE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
    STORE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer);
    STORE(IBV_QP_DEST_QPN, dest_qp_num);
#undef STORE
    /* Adapters keep only the bits that these fields have. */
    own->rq_psn &= AR_PSN_MASK;
    own->sq_psn &= AR_PSN_MASK;
    own->retry_cnt &= 7;
    own->rnr_retry &= 7;
}

static int take_attributes(struct ar_qp *qp, const struct ibv_qp_attr *attr, int mask,
                           bool connects)
{
    const struct ibv_qp_attr before = qp->attr;
    struct ar_address address = qp->address;
    uint8_t hop_limit = 0;
    int error =
        mask & IBV_QP_AV ? ar_address_resolve(qp->device, &attr->ah_attr, &address, &hop_limit) : 0;

    if (!error && (mask & IBV_QP_AV) && ar_gid_is_multicast(&address.dgid))
        error = ar_refuse(EINVAL, "QP %#x cannot connect to a multicast group", qp->number);
    if (!error && !connects && address.link != qp->address.link)
        error = ar_refuse(EINVAL, "QP %#x cannot move between this host and another", qp->number);
    if (!error && (mask & IBV_QP_MAX_DEST_RD_ATOMIC))
        error = ar_qp_hold_responder_resources(qp, attr->max_dest_rd_atomic);
    if (error)
        return error;
    qp->address = address;
    store_attributes(&qp->attr, attr, mask);
    /* On RoCE, Linux replaces the hop limit with the route's. Many programs pass 1. */
    if ((mask & IBV_QP_AV) && address.is_global && !ar_device_is_infiniband(qp->device))
        qp->attr.ah_attr.grh.hop_limit = hop_limit;
    if (mask & IBV_QP_SQ_PSN)
        qp->sq.psn_offset = attr->sq_psn - qp->sq.completed;
    if (connects && (error = ar_qp_attach_links(qp))) {
        qp->attr = before;
        ar_qp_hold_responder_resources(qp, 0);
    }
    return error;
}

int ar_qp_modify(struct ar_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    const enum ibv_qp_state from = qp->state;
    const enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : from;

    mask = ar_qp_relevant_mask(qp, mask);
    const int error =
        ar_qp_check_modify(qp, attr, mask) ?: take_attributes(qp, attr, mask, to == IBV_QPS_RTR);
    if (error)
        return error;

    if (to == IBV_QPS_RESET) {
        ar_qp_reset(qp);
    } else if (to == IBV_QPS_ERR) {
        ar_qp_enter_error(qp);
    } else {
        qp->state = to;
        qp->established |= to == IBV_QPS_RTS;
        ar_qp_publish_access(qp);
        if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
            /* An adapter would most likely have started what is posted, so all of it drains. */
            qp->sq.drain_end = qp->sq.posted;
            qp->sq.notices |= AR_SQ_DRAINING;
            qp->attr.en_sqd_async_notify &= mask & IBV_QP_EN_SQD_ASYNC_NOTIFY ? 0xff : 0;
        }
        if (to != IBV_QPS_SQD)
            qp->sq.notices &= (uint8_t)~AR_SQ_DRAINING;
        ar_qp_choose_path(qp);
        ar_sq_transmit(qp);
    }
    return 0;
}

void ar_qp_describe(const struct ar_qp *qp, struct ibv_qp_attr *attr)
{
    *attr = qp->attr;
    attr->qp_state = attr->cur_qp_state = qp->state;
    attr->sq_psn = ar_sq_next_psn(qp) & AR_PSN_MASK;
    attr->rq_psn = ar_qp_expected_psn(qp);
    attr->sq_draining = qp->sq.notices & AR_SQ_DRAINING;
    if (qp->type == IBV_QPT_UD)
        attr->path_mtu = ar_mtu_of((uint32_t)ar_min(qp->max_message, 4096));
}
