#include "core/queue/xrc.h"

#include <stdlib.h>

#include "base/qp_steps.h"
#include "core/device/membership.h"
#include "core/device/numbers.h"
#include "core/queue/events.h"
#include "core/queue/qp_modify.h"
#include "core/queue/qp_state.h"
#include "core/queue/receive.h"
#include "core/queue/responder.h"

static void tell_holders(const struct ar_qp *qp, enum ar_xrc_operation operation, int32_t argument)
{
    struct ar_xrc_call news = {.xrcd_id = qp->xrc.xrcd_id,
                               .operation = operation,
                               .qpn = qp->number,
                               .argument = argument,
                               .is_established = qp->established,
                               .is_on_wire = qp->address.link == AR_LINK_ROCE};

    if (ar_qp_is_shadow(qp) || !qp->device->peer_access)
        return;
    ar_qp_describe(qp, &news.attr);
    qp->device->peer_access->tell_xrc_holders(qp->device, &news);
}

/* Takes a new target to the state that the news describe. On the wire, its PSNs are lost. */
static void restore(struct ar_qp *qp, const struct ar_xrc_call *news)
{
    const uint32_t state = news->attr.qp_state;
    struct ibv_qp_attr attr = news->attr;
    bool failed = state > IBV_QPS_SQD || (news->is_on_wire && state >= IBV_QPS_RTR);

    qp->established = news->is_established;
    for (attr.qp_state = IBV_QPS_INIT; !failed && attr.qp_state <= state; attr.qp_state++)
        failed = ar_qp_modify(
            qp, &attr,
            attr.qp_state == IBV_QPS_SQD ? IBV_QP_STATE : ar_qp_step_mask(qp->type, attr.qp_state));
    if (!failed)
        return;
    if (state != IBV_QPS_ERR) {
        ar_explain("QP %#x goes to ERR: its process has ended, and its peer is on another host",
                   qp->number);
        ar_raise_qp_event(qp, IBV_EVENT_QP_FATAL);
    }
    ar_qp_enter_error(qp);
}

static void inherit(struct ar_device *device, const struct ar_xrc_call *news)
{
    struct ar_qp *qp =
        ar_device_has_block(device, ar_number_block(news->qpn)) && news->qpn <= AR_MULTICAST_QPN
            ? ar_xrc_allocate(device, AR_XRC_TARGET)
            : NULL;
    struct ar_member founder = {.engine = NULL};

    if (!qp || ar_engine_create(device, &founder, true)) {
        free(qp);
        return;
    }

    struct ar_engine *engine = ar_engine_enter(&founder);
    qp->xrc.xrcd_id = news->xrcd_id;
    if (ar_number_claim(device, news->qpn, qp)) {
        ar_qp_publish_as(qp, engine, news->qpn);
        restore(qp, news);
    } else {
        free(qp);
    }
    ar_engine_remove(&founder);
    ar_engine_leave(engine);
}

static void run_call(struct ar_qp *qp, struct ar_xrc_call *call)
{
    call->result = 0;
    if (call->operation == AR_XRC_OPEN || call->operation == AR_XRC_INHERIT) {
        qp->xrc.handle_count++;
        tell_holders(qp, AR_XRC_CHANGE, 0);
    } else if (call->operation == AR_XRC_MODIFY) {
        call->result = ar_qp_modify(qp, &call->attr, call->argument);
        tell_holders(qp, AR_XRC_CHANGE, 0);
    } else if (call->operation == AR_XRC_QUERY) {
        ar_qp_describe(qp, &call->attr);
    } else if (call->operation == AR_XRC_FAIL && ar_qp_receives(qp)) {
        ar_responder_refuse(qp, (enum ar_syndrome)call->argument);
    } else if (call->operation == AR_XRC_CLOSE && --qp->xrc.handle_count == 0) {
        ar_list_remove(&qp->xrc.handles);
        ar_qp_withdraw(qp);
        free(qp);
    }
}

void ar_xrc_serve_call(struct ar_device *device, struct ar_xrc_call *call, struct ar_qp *own_handle)
{
    if (call->operation == AR_XRC_INHERIT)
        inherit(device, call);

    struct ar_qp *qp = ar_qp_enter_number(device, call->qpn);

    call->result = EINVAL;
    if (!qp)
        return;
    struct ar_engine *engine = ar_qp_engine(qp);
    if (qp->type == IBV_QPT_XRC_RECV && qp->xrc.xrcd_id == call->xrcd_id) {
        if (own_handle && call->operation == AR_XRC_OPEN)
            ar_list_append(&qp->xrc.handles, &own_handle->xrc.handles);
        if (own_handle && call->operation == AR_XRC_CLOSE)
            ar_list_remove(&own_handle->xrc.handles);
        run_call(qp, call);
    }
    ar_engine_leave(engine);
}

struct ar_srq *ar_xrc_find_srq(const struct ar_engine *engine, uint32_t number)
{
    const struct ar_number_record *record = &engine->numbers[ar_number_slot(number)];

    if (record->engine_id != engine->id || record->number != number || !record->is_srq)
        return NULL;
    return engine->number_owners[ar_number_slot(number)];
}

void ar_xrc_deselect_srq(struct ar_qp *qp)
{
    ar_receive_abandon(qp);
    ar_list_remove(&qp->xrc.srq_node);
    qp->target = &qp->own_target;
}

static enum ar_syndrome select_srq(struct ar_qp *qp, uint32_t srq_number)
{
    if (ar_likely(qp->target->rq &&
                  ar_container_of(qp->target, struct ar_srq, target)->number == srq_number))
        return AR_ACCEPTED;

    struct ar_srq *srq = ar_xrc_find_srq(ar_qp_engine(qp), srq_number);
    if (!srq || srq->xrcd->id != qp->xrc.xrcd_id) {
        ar_explain("QP %#x: a request names SRQ %#x, which is not in its XRC domain here",
                   qp->number, srq_number);
        return AR_INVALID_REQUEST;
    }
    ar_xrc_deselect_srq(qp);
    ar_list_append(&srq->responders, &qp->xrc.srq_node);
    qp->target = &srq->target;
    return AR_ACCEPTED;
}

/* In ERR the SRQ stays selected, since its receive is still to be flushed. */
static void stop(struct ar_qp *qp)
{
    if (qp->state == IBV_QPS_RESET)
        ar_xrc_deselect_srq(qp);
    else
        tell_holders(qp, AR_XRC_CHANGE, 0);
}

static void raised(struct ar_qp *qp, enum ibv_event_type type)
{
    tell_holders(qp, AR_XRC_EVENT, type);
}

struct ar_qp *ar_xrc_allocate(struct ar_device *device, enum ar_xrc_role role)
{
    static const struct ar_recv_ops ops = {
        .begin = ar_receive_begin,
        .open = ar_receive_open,
        .deliver = ar_receive_deliver,
        .take_whole = ar_receive_whole,
        .select_srq = select_srq,
        .stop = stop,
        .raised = raised,
    };
    struct ar_qp *qp = ar_qp_allocate(device, IBV_QPT_XRC_RECV);

    if (qp) {
        qp->recv_ops = &ops;
        qp->xrc.role = role;
    }
    return qp;
}

struct ar_qp *ar_xrc_shadow_create(struct ar_engine *engine, uint32_t number, uint64_t xrcd_id,
                                   const struct ibv_qp_attr *attr, const struct ar_address *address)
{
    struct ar_qp *qp = ar_xrc_allocate(engine->device, AR_XRC_SHADOW);

    if (!qp)
        return NULL;
    qp->member.engine = engine;
    qp->number = number;
    qp->xrc.xrcd_id = xrcd_id;
    qp->attr = *attr;
    qp->address = *address;
    qp->state = IBV_QPS_RTR;
    qp->established = true;
    if (!ar_qp_attach_links(qp))
        return qp;
    free(qp);
    return NULL;
}

void ar_xrc_shadow_destroy(struct ar_qp *qp)
{
    ar_qp_reset(qp);
    free(qp);
}
