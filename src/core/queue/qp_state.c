#include "core/queue/qp_state.h"

#include <errno.h>

#include "base/allocate.h"
#include "base/shortage.h"
#include "core/device/membership.h"
#include "core/device/numbers.h"
#include "core/device/port.h"
#include "core/queue/events.h"
#include "core/queue/receive.h"
#include "core/queue/sq_complete.h"

void ar_qp_choose_path(struct ar_qp *qp)
{
    const bool has_path =
        qp->state == IBV_QPS_RTS && qp->link && qp->type <= IBV_QPT_UC && !qp->sq.notices;

    qp->path = has_path ? qp->link->path : NULL;
    ar_store_relaxed(&qp->path_opcodes, qp->path && !qp->batch.owner ? AR_PATH_OPCODES : 0);
    ar_rq_set_open(&qp->own_rq, qp->own_target.rq == &qp->own_rq && qp->state != IBV_QPS_RESET &&
                                    qp->state != IBV_QPS_ERR);
}

static uint32_t missing_opcodes(const struct ar_limits *limits)
{
    uint32_t missing = 0;

    if (limits->atomic_cap == IBV_ATOMIC_NONE)
        missing |= 1U << IBV_WR_ATOMIC_CMP_AND_SWP | 1U << IBV_WR_ATOMIC_FETCH_AND_ADD;
    if (!(limits->cap_flags & IBV_DEVICE_MEM_WINDOW))
        missing |= 1U << IBV_WR_BIND_MW;
    if (!(limits->cap_flags & (IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_MEM_WINDOW_TYPE_2B)))
        missing |= 1U << IBV_WR_LOCAL_INV | 1U << IBV_WR_SEND_WITH_INV;
    if (!(limits->cap_flags & (AR_DEVICE_FLUSH_GLOBAL | AR_DEVICE_FLUSH_PERSISTENT)))
        missing |= 1U << AR_WR_FLUSH;
    if (!(limits->cap_flags & AR_DEVICE_ATOMIC_WRITE))
        missing |= 1U << AR_WR_ATOMIC_WRITE;
    return missing;
}

struct ar_qp *ar_qp_allocate(struct ar_device *device, enum ibv_qp_type type)
{
    struct ar_qp *qp = ar_allocate_object(sizeof(*qp));

    if (!qp)
        return ar_fail(ar_refuse_for(ENOMEM, "cannot create a QP"));
    qp->ibv = (struct ibv_qp){
        .qp_type = type, .mutex = PTHREAD_MUTEX_INITIALIZER, .cond = PTHREAD_COND_INITIALIZER};
    qp->device = device;
    qp->type = type;
    qp->recv_ops = &ar_receive_ops;
    qp->target = &qp->own_target;
    qp->own_rq.shown = &qp->own_rq.unshown;
    ar_key_hints_init(&qp->key_hints, device);
    ar_qp_choose_path(qp);
    for (uint32_t opcode = 0; opcode < AR_WR_OPCODE_COUNT; opcode++)
        qp->opcodes |= (ar_opcodes[opcode].transports >> type & 1U) << opcode;
    qp->opcodes &= ~missing_opcodes(&device->limits);
    qp->max_message = device->limits.message_bytes;
    qp->mtu_bytes = UINT32_MAX;
    ar_list_init(&qp->groups);
    ar_list_init(&qp->xrc.handles);
    ar_list_init(&qp->xrc.srq_node);
    return qp;
}

void ar_qp_publish_as(struct ar_qp *qp, struct ar_engine *engine, uint32_t number)
{
    qp->ibv.qp_num = qp->number = number;

    struct ar_number_record *record = ar_own_record(qp->device, qp->number);
    record->is_srq = false;
    record->xrcd_id = qp->xrc.xrcd_id;
    qp->member.published_id = &record->engine_id;
    ar_engine_add(engine, &qp->member);
    record->number = qp->number;
}

int ar_qp_publish(struct ar_qp *qp, struct ar_engine *engine)
{
    const uint32_t number = ar_number_reserve(qp->device, qp);

    if (!number)
        return ar_refuse(
            ENOMEM,
            "cannot create a QP: this process has no QP number left, and can claim no more "
            "blocks of %d: end other processes that use the device",
            AR_BLOCK_NUMBERS);
    ar_qp_publish_as(qp, engine, number);
    return 0;
}

void ar_qp_follow_link(struct ar_qp *qp)
{
    qp->link = qp->attached_links && qp->type != IBV_QPT_UD
                   ? ar_device_link(qp->device, qp->address.link)
                   : NULL;
    qp->sq.notices &= (uint8_t)~AR_SQ_LINK;
    qp->sq.notices |= qp->link && qp->link->completed ? AR_SQ_LINK : 0;
    ar_qp_choose_path(qp);
}

static void detach_links(struct ar_qp *qp)
{
    for (enum ar_link_id link = 0; link < AR_LINK_COUNT; link++) {
        if (qp->attached_links >> link & 1)
            ar_device_link(qp->device, link)->detach(qp);
        qp->link_state[link] = NULL;
    }
    qp->attached_links = 0;
    ar_qp_follow_link(qp);
}

int ar_qp_attach_links(struct ar_qp *qp)
{
    for (enum ar_link_id id = 0; id < AR_LINK_COUNT; id++) {
        const struct ar_link *link = ar_device_link(qp->device, id);

        if (!link || (qp->type != IBV_QPT_UD && id != qp->address.link))
            continue;
        const int error = link->attach(qp);
        if (error) {
            detach_links(qp);
            return error;
        }
        qp->attached_links |= 1U << id;
    }
    if (qp->type == IBV_QPT_UD) {
        struct ibv_port_attr port;
        ar_port_describe(qp->device, &port);
        qp->max_message = ar_mtu_bytes(port.active_mtu);
    } else {
        qp->mtu_bytes = ar_mtu_bytes(qp->attr.path_mtu);
    }
    ar_qp_follow_link(qp);
    return 0;
}

int ar_qp_hold_responder_resources(struct ar_qp *qp, uint32_t count)
{
    _Atomic uint32_t *total = &ar_process.responder_resources[qp->device->config.index];
    const uint32_t limit = qp->device->limits.total_rd_atomic;
    const uint32_t held = qp->responder_resources;
    uint32_t before = *total;

    do {
        if (count > held && before - held + count > limit)
            return ar_refuse(EINVAL,
                             "QP %#x: max_dest_rd_atomic is %u, but other QPs hold %u of "
                             "max_res_rd_atom, %u",
                             qp->number, count, before - held, limit);
    } while (!atomic_compare_exchange_weak(total, &before, before - held + count));
    qp->responder_resources = count;
    return 0;
}

static void stop_traffic(struct ar_qp *qp, enum ibv_qp_state state)
{
    qp->attr.rq_psn = ar_qp_expected_psn(qp);
    qp->state = state;
    qp->sq.notices &= (uint8_t) ~(AR_SQ_DRAINING | AR_SQ_HOLDING | AR_SQ_KEEPING);
    ar_qp_publish_access(qp);
    /* A receiver that copies straight from our buffers sees this, and discards the message. */
    if (!ar_qp_is_shadow(qp))
        ar_own_record(qp->device, qp->number)->resets++;
    if (qp->recv_ops->stop)
        qp->recv_ops->stop(qp);
    ar_qp_hold_responder_resources(qp, 0);
    detach_links(qp);
}

void ar_qp_enter_error(struct ar_qp *qp)
{
    if (qp->state == IBV_QPS_ERR)
        return;
    ar_sq_settle_held(qp);
    stop_traffic(qp, IBV_QPS_ERR);
    ar_sq_flush(qp);
    ar_receive_flush(qp);
    if (qp->ibv.srq)
        ar_raise_qp_event(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

void ar_qp_fail(struct ar_qp *qp, bool raises_event)
{
    if (qp->state == IBV_QPS_RESET || qp->state == IBV_QPS_ERR)
        return;
    if (raises_event)
        ar_raise_qp_event(qp, IBV_EVENT_QP_FATAL);
    ar_qp_enter_error(qp);
}

void ar_qp_reset(struct ar_qp *qp)
{
    struct ar_sq *sq = &qp->sq;

    stop_traffic(qp, IBV_QPS_RESET);
    if (qp->send_cq)
        ar_cq_purge(qp->send_cq, qp->number, NULL);
    if (qp->own_target.cq && qp->own_target.cq != qp->send_cq)
        ar_cq_purge(qp->own_target.cq, qp->number, NULL);
    ar_receive_abandon(qp);
    ar_rq_advance(&qp->own_rq, ar_rq_available(&qp->own_rq));
    ar_retired_set(&qp->own_rq.retired, qp->own_rq.posted);
    sq->next = sq->completed = sq->reported = sq->posted;
    sq->held = 0;
    sq->psn_offset = -sq->posted;
    ar_retired_set(&sq->retired, sq->posted);
    qp->established = false;
    qp->attr = (struct ibv_qp_attr){.cap = qp->attr.cap};
}

void ar_qp_withdraw(struct ar_qp *qp)
{
    ar_qp_reset(qp);
    ar_number_release(qp->device, qp->number);
    ar_engine_remove(&qp->member);
}
