/* A QP's state machine: what each transition does. */
#include "base/log.h"
#include "core/events.h"
#include "core/memory.h"
#include "core/polling.h"
#include "core/responder.h"
#include "core/sq.h"
#include "core/tags.h"
#include "core/verbs.h"
#include "core/xrc.h"

enum {
    PSN_MASK = 0xffffff
};

void ar_qp_publish_gate(const struct ar_qp *qp)
{
    const union ar_terms terms = {.rq_psn = qp->attr.rq_psn,
                                  .path_mtu = qp->attr.path_mtu,
                                  .max_dest_rd_atomic = qp->attr.max_dest_rd_atomic};
    union ar_gate gate = {0};

    if (qp->is_stand_in)
        return;
    if (ar_qp_receives(qp) && !ar_port_unplugged) {
        ar_published.directory->terms[ar_number_slot(qp->number)] = terms.word;
        gate.pd_id = qp->pd_id;
        gate.dest_qpn = qp->attr.dest_qp_num & AR_MULTICAST_QPN;
        gate.type = qp->type & 0xf;
        gate.access = ar_qp_remote_access(qp) >> 1 & 7;
        /* Until the QP is established, the first request must come through it to raise an event. */
        gate.direct = qp->established && qp->link == ar_links[AR_LINK_LOCAL] &&
                      (qp->type == IBV_QPT_RC || qp->type == IBV_QPT_UC);
    }
    ar_own_record(qp->number)->rnr_timer = qp->attr.min_rnr_timer;
    ar_own_record(qp->number)->gate = gate.word;
}

static void detach_links(struct ar_qp *qp)
{
    for (enum ar_link_id link = 0; link < AR_LINK_COUNT; link++) {
        if ((qp->attached_links >> link & 1) && ar_links[link]->detach)
            ar_links[link]->detach(qp);
        qp->link_state[link] = NULL;
    }
    qp->attached_links = 0;
    qp->link = NULL;
}

static int attach_links(struct ar_qp *qp)
{
    for (enum ar_link_id link = 0; link < AR_LINK_COUNT; link++) {
        if (!ar_links[link] || (qp->type != IBV_QPT_UD && link != qp->address.link))
            continue;
        const int error = ar_links[link]->attach ? ar_links[link]->attach(qp) : 0;
        if (error) {
            detach_links(qp);
            return error;
        }
        qp->attached_links |= 1U << link;
    }
    if (qp->type == IBV_QPT_UD) {
        struct ibv_port_attr port;
        ar_port_describe(&port);
        qp->max_message = ar_mtu_bytes(port.active_mtu);
    } else {
        qp->link = ar_links[qp->address.link];
    }
    return 0;
}

static void stop_traffic(struct ar_qp *qp, enum ibv_qp_state state)
{
    qp->state = state;
    qp->sq.draining = false;
    ar_qp_publish_gate(qp);
    /* A receiver that copies straight from our buffers sees this, and discards the message. */
    if (!qp->is_stand_in)
        ar_own_record(qp->number)->resets++;
    if (qp->matcher)
        ar_tags_abandon(qp);
    detach_links(qp);
}

void ar_qp_enter_error(struct ar_qp *qp)
{
    if (qp->state == IBV_QPS_ERR)
        return;
    stop_traffic(qp, IBV_QPS_ERR);
    ar_sq_flush(qp);
    ar_responder_flush_receives(qp);
    if (qp->ibv.srq)
        ar_raise_qp_event(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

void ar_qp_reset(struct ar_qp *qp)
{
    struct ar_sq *sq = &qp->sq;

    stop_traffic(qp, IBV_QPS_RESET);
    if (qp->type == IBV_QPT_XRC_RECV)
        ar_xrc_deselect_srq(qp);
    if (qp->send_cq)
        ar_cq_purge(qp->send_cq, qp->number, NULL);
    if (qp->recv_cq && qp->recv_cq != qp->send_cq)
        ar_cq_purge(qp->recv_cq, qp->number, NULL);
    if (qp->incoming.active)
        qp->rq->retired++;
    qp->incoming.active = false;
    qp->own_rq.taken = qp->own_rq.retired = qp->own_rq.posted;
    sq->next = sq->completed = sq->reported = sq->retired = sq->posted;
    qp->established = false;
    qp->attr = (struct ibv_qp_attr){.cap = qp->attr.cap};
}

static void store_attributes(struct ibv_qp_attr *own, const struct ibv_qp_attr *attr, int mask)
{
#define FIELD(bit, name)                                            \
    {                                                               \
        bit, offsetof(struct ibv_qp_attr, name), sizeof(attr->name) \
    }
    static const struct {
        int bit;
        size_t offset;
        size_t size;
    } fields[] = {
        FIELD(IBV_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify),
        FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags),
        FIELD(IBV_QP_PORT, port_num),
        FIELD(IBV_QP_QKEY, qkey),
        FIELD(IBV_QP_AV, ah_attr),
        FIELD(IBV_QP_PATH_MTU, path_mtu),
        FIELD(IBV_QP_TIMEOUT, timeout),
        FIELD(IBV_QP_RETRY_CNT, retry_cnt),
        FIELD(IBV_QP_RNR_RETRY, rnr_retry),
        FIELD(IBV_QP_RQ_PSN, rq_psn),
        FIELD(IBV_QP_SQ_PSN, sq_psn),
        FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic),
        FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
        FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer),
        FIELD(IBV_QP_DEST_QPN, dest_qp_num),
    };
#undef FIELD

    for (size_t i = 0; i < ar_countof(fields); i++)
        if (mask & fields[i].bit)
            memcpy((char *)own + fields[i].offset, (const char *)attr + fields[i].offset,
                   fields[i].size);
    /* Adapters keep only the bits that these fields have. */
    own->rq_psn &= PSN_MASK;
    own->sq_psn &= PSN_MASK;
    own->retry_cnt &= 7;
    own->rnr_retry &= 7;
}

static int take_attributes(struct ar_qp *qp, const struct ibv_qp_attr *attr, int mask,
                           bool connects)
{
    const struct ibv_qp_attr before = qp->attr;
    struct ar_address address = qp->address;
    int error = mask & IBV_QP_AV ? ar_address_resolve(&attr->ah_attr, &address) : 0;

    if (!error && (mask & IBV_QP_AV) && ar_gid_is_multicast(&address.dgid))
        error = ar_refuse(EINVAL, "QP %#x cannot connect to a multicast group", qp->number);
    if (!error && !connects && address.link != qp->address.link)
        error = ar_refuse(EINVAL, "QP %#x cannot move between this host and another", qp->number);
    if (error)
        return error;
    qp->address = address;
    store_attributes(&qp->attr, attr, mask);
    if (connects)
        error = attach_links(qp);
    if (error)
        qp->attr = before;
    return error;
}

int ar_qp_modify(struct ar_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    const enum ibv_qp_state from = qp->state;
    const enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : from;

    mask = ar_qp_relevant_mask(qp, mask);
    int error = ar_qp_check_modify(qp, attr, mask);
    if (!error)
        error = take_attributes(qp, attr, mask, to == IBV_QPS_RTR);
    if (error)
        return error;

    if (to == IBV_QPS_RESET) {
        ar_qp_reset(qp);
    } else if (to == IBV_QPS_ERR) {
        ar_qp_enter_error(qp);
    } else {
        qp->state = to;
        qp->established |= to == IBV_QPS_RTS;
        ar_qp_publish_gate(qp);
        if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
            /* What was posted before now has, on an adapter, most likely been started. */
            qp->sq.drain_end = qp->sq.posted;
            qp->attr.en_sqd_async_notify &= mask & IBV_QP_EN_SQD_ASYNC_NOTIFY ? 0xff : 0;
        }
        qp->sq.draining = to == IBV_QPS_SQD && (from == IBV_QPS_RTS || qp->sq.draining);
        ar_sq_transmit(qp);
    }
    return 0;
}

/* A request that has already arrived, or been answered, counts as such before the state changes. */
static struct ar_engine *enter_up_to_date(const struct ar_qp *qp)
{
    struct ar_engine *engine = ar_engine_enter(&qp->member);

    if (engine && qp->attached_links)
        ar_engine_catch_up(engine);
    return engine;
}

int ar_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
    struct ar_qp *qp = ar_to_qp(ibv);
    int error;

    if (ar_object_inherited(&qp->object)) {
        error = ar_refuse_inherited();
    } else if (qp->is_handle) {
        error = ar_xrc_call_handle(qp, AR_XRC_MODIFY, attr, mask);
    } else {
        struct ar_engine *engine = enter_up_to_date(qp);
        error = ar_qp_modify(qp, attr, mask);
        ar_engine_leave(engine);
    }
    if (!error && (mask & IBV_QP_STATE))
        ibv->state = attr->qp_state;
    return ar_result(error);
}

void ar_qp_describe(const struct ar_qp *qp, struct ibv_qp_attr *attr)
{
    *attr = qp->attr;
    attr->qp_state = attr->cur_qp_state = qp->state;
    attr->sq_draining = qp->sq.draining;
    if (qp->type == IBV_QPT_UD)
        attr->path_mtu = (enum ibv_mtu)__builtin_ctz((uint32_t)ar_min(qp->max_message, 4096) / 128);
}

int ar_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask,
                struct ibv_qp_init_attr *init)
{
    struct ar_qp *qp = ar_to_qp(ibv);
    int error = 0;

    if (ar_object_inherited(&qp->object)) {
        error = ar_refuse_inherited();
    } else if (qp->is_handle) {
        error = ar_xrc_call_handle(qp, AR_XRC_QUERY, attr, 0);
    } else {
        struct ar_engine *engine = enter_up_to_date(qp);
        ar_qp_describe(qp, attr);
        ar_engine_leave(engine);
    }
    if (error)
        return ar_result(error);
    if (mask & IBV_QP_STATE)
        ibv->state = attr->qp_state;
    if (init)
        *init =
            (struct ibv_qp_init_attr){ibv->qp_context, ibv->send_cq, ibv->recv_cq,         ibv->srq,
                                      attr->cap,       qp->type,     qp->forced_flags != 0};
    return 0;
}
