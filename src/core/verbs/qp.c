#include "core/verbs/qp.h"

#include <stdlib.h>

#include "core/device/membership.h"
#include "core/device/polling.h"
#include "core/queue/qp_modify.h"
#include "core/queue/qp_state.h"
#include "core/queue/tag_list.h"
#include "core/queue/tags.h"
#include "core/verbs/mlx5_queue.h"
#include "core/verbs/object.h"
#include "core/verbs/wr_builders.h"
#include "core/verbs/xrc.h"

enum {
    KNOWN_MASK = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
                 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
    DEFINED_MASK = (IBV_QP_INIT_ATTR_SEND_OPS_FLAGS << 1) - 1,
    /* A request's slot has room for at least this much inline data. */
    MIN_INLINE = 48,
};

static bool has_own_receives(const struct ibv_qp_init_attr_ex *init)
{
    return init->qp_type != IBV_QPT_XRC_SEND && !init->srq;
}

static int check_size(const char *name, uint32_t value, uint32_t limit)
{
    if (value > limit)
        return ar_refuse(EINVAL, "cannot create a QP: %s is %u, above %u", name, value, limit);
    return 0;
}

static int check_sizes(const struct ar_limits *limits, const struct ibv_qp_init_attr_ex *init)
{
    const struct ibv_qp_cap *cap = &init->cap;

    if (check_size("max_send_wr", cap->max_send_wr, limits->qp_wr) ||
        check_size("max_send_sge", cap->max_send_sge, limits->sge))
        return EINVAL;
    /* No query reports this limit, so programs find it by trying. */
    if (cap->max_inline_data > limits->inline_bytes)
        return ar_decline(EINVAL, "cannot create a QP: max_inline_data is %u, above %u",
                          cap->max_inline_data, limits->inline_bytes);
    if (has_own_receives(init) && (check_size("max_recv_wr", cap->max_recv_wr, limits->qp_wr) ||
                                   check_size("max_recv_sge", cap->max_recv_sge, limits->sge)))
        return EINVAL;
    return 0;
}

static int check_features(const struct ar_limits *limits, const struct ibv_qp_init_attr_ex *init)
{
    const enum ibv_qp_type type = init->qp_type;

    if (init->comp_mask & ~(uint32_t)DEFINED_MASK)
        return ar_decline(EINVAL, "ibv_create_qp_ex: unknown comp_mask %#x", init->comp_mask);
    if (type == IBV_QPT_RAW_PACKET || type == IBV_QPT_DRIVER)
        return ar_decline(EOPNOTSUPP, "QPs of type %d are not supported", type);
    if ((type < IBV_QPT_RC || type > IBV_QPT_UD) && type != IBV_QPT_XRC_SEND &&
        type != IBV_QPT_XRC_RECV)
        return ar_refuse(EINVAL, "cannot create a QP: %d is no QP type", type);
    if (type >= IBV_QPT_XRC_SEND && !(limits->cap_flags & IBV_DEVICE_XRC))
        return ar_refuse(EOPNOTSUPP, "cannot create a QP: the profile has no XRC");
    if (limits->atomic_cap == IBV_ATOMIC_NONE &&
        (init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) &&
        (init->send_ops_flags &
         (IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)))
        return ar_refuse(EOPNOTSUPP, "cannot create a QP: the profile has no atomics");
    if ((init->comp_mask & ~(uint32_t)KNOWN_MASK) ||
        ((init->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) &&
         (init->create_flags &
          ~(uint32_t)(type == IBV_QPT_UD ? IBV_QP_CREATE_BLOCK_SELF_MCAST_LB : 0))))
        return ar_decline(EOPNOTSUPP, "ibv_create_qp_ex: unsupported comp_mask or create_flags");
    return 0;
}

static int check_parts(const struct ibv_context *context, const struct ibv_qp_init_attr_ex *init)
{
    const bool receives = init->qp_type != IBV_QPT_XRC_SEND;

    if (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || !init->pd || init->pd->context != context)
        return ar_refuse(EINVAL, "cannot create a QP: it needs a PD of this context");
    if (!init->send_cq || init->send_cq->context != context ||
        (receives && (!init->recv_cq || init->recv_cq->context != context)))
        return ar_refuse(EINVAL, "cannot create a QP: a CQ is missing, or of another context");
    if (receives && init->srq && (init->srq->context != context || ar_to_srq(init->srq)->xrcd))
        return ar_refuse(EINVAL, "cannot create a QP: the SRQ is for XRC, or of another context");
    if (ar_object_inherited(&ar_to_cq(init->send_cq)->object) ||
        (receives && ar_object_inherited(&ar_to_cq(init->recv_cq)->object)) ||
        (receives && init->srq && ar_object_inherited(&ar_to_srq(init->srq)->object)))
        return ar_refuse_inherited();
    return check_sizes(&ar_device_of(context)->limits, init);
}

static bool matches_tags(const struct ar_qp *qp)
{
    return qp->ibv.srq && ar_to_srq(qp->ibv.srq)->tags;
}

static int create_queues(struct ar_qp *qp, struct ar_pd *pd, const struct ibv_qp_init_attr_ex *init)
{
    /* The send queue of a TM-SRQ's QP is the device's own. */
    const struct ibv_qp_cap for_tags = {.max_send_wr = AR_TAG_QUEUE_DEPTH,
                                        .max_send_sge = AR_TAG_SGES};
    const struct ibv_qp_cap *wanted = matches_tags(qp) ? &for_tags : &init->cap;
    const struct ar_limits *limits = &qp->device->limits;
    struct ibv_qp_cap *cap = &qp->attr.cap;
    const uint32_t slots = ar_ceil_pow2(wanted->max_send_wr);

    cap->max_send_wr = wanted->max_send_wr ? (uint32_t)ar_min(slots, limits->qp_wr) : 0;
    cap->max_send_sge = (uint32_t)ar_max(wanted->max_send_sge, 1);
    cap->max_inline_data =
        (uint32_t)ar_min(ar_max(wanted->max_inline_data, MIN_INLINE), limits->inline_bytes);
    int error =
        limits->send_blocks && !matches_tags(qp) ? ar_mlx5_fit_send_queue(limits, init, cap) : 0;
    if (error)
        return error;
    if (limits->grants_exactly && !matches_tags(qp)) {
        cap->max_send_wr = wanted->max_send_wr;
        cap->max_send_sge = (uint32_t)ar_max(wanted->max_send_sge, 1);
        cap->max_inline_data = wanted->max_inline_data;
    }
    memset(qp->max_sges, (int)cap->max_send_sge, sizeof(qp->max_sges));
    qp->max_sges[IBV_WR_RDMA_READ] = (uint8_t)ar_min(cap->max_send_sge, limits->read_sge);
    qp->sq.mask = slots - 1;
    qp->sq.stride = (uint32_t)ar_align_up(
        sizeof(struct ar_wqe) +
            ar_max(cap->max_send_sge * sizeof(struct ibv_sge), cap->max_inline_data),
        sizeof(struct ibv_sge));
    error = ar_queue_memory_alloc(&qp->sq.memory, pd, AR_KIND_QP, (size_t)slots * qp->sq.stride);
    qp->sq.entries = qp->sq.memory.data;

    if (!error && has_own_receives(init)) {
        error = ar_rq_init(&qp->own_rq, pd, AR_KIND_QP, init->cap.max_recv_wr,
                           (uint32_t)ar_max(init->cap.max_recv_sge, 1));
        cap->max_recv_wr = qp->own_rq.capacity;
        cap->max_recv_sge = qp->own_rq.max_sge;
    }
    return error;
}

static void connect_parts(struct ar_qp *qp, const struct ibv_qp_init_attr_ex *init)
{
    qp->ibv.context = init->pd->context;
    qp->ibv.qp_context = init->qp_context;
    qp->ibv.pd = init->pd;
    qp->ibv.send_cq = init->send_cq;
    qp->send_cq = ar_to_cq(init->send_cq);
    qp->pd_id = ar_to_pd(init->pd)->id;
    qp->forced_flags = init->sq_sig_all ? IBV_SEND_SIGNALED : 0;
    if (init->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS)
        qp->create_flags = init->create_flags;
    ar_object_use(&qp->object, &qp->send_cq->object);
    ar_pd_base(ar_to_pd(init->pd))->datagram_qps += qp->type == IBV_QPT_UD;
    if (qp->type == IBV_QPT_XRC_SEND)
        return;
    ar_object_use(&qp->object, &ar_to_cq(init->recv_cq)->object);
    if (init->srq)
        ar_object_use(&qp->object, &ar_to_srq(init->srq)->object);
    qp->ibv.recv_cq = init->recv_cq;
    qp->ibv.srq = init->srq;
    qp->own_target.pd_id = qp->pd_id;
}

static int join_engine(struct ar_qp *qp)
{
    struct ar_cq *recv_cq = ar_to_cq(qp->ibv.recv_cq);
    struct ar_srq *srq = qp->ibv.srq ? ar_to_srq(qp->ibv.srq) : NULL;

    if (recv_cq)
        ar_engine_merge(&qp->send_cq->member, &recv_cq->member);
    if (srq)
        ar_engine_merge(&qp->send_cq->member, &srq->member);

    struct ar_engine *engine = ar_engine_enter(&qp->send_cq->member);
    if (recv_cq)
        ar_rq_aim(srq ? &srq->rq : &qp->own_rq, recv_cq, &qp->own_target);
    const int error = (matches_tags(qp) ? ar_tags_join(qp) : 0) ?: ar_qp_publish(qp, engine);
    if (!error)
        ar_qp_publish_wake(qp);
    ar_engine_leave(engine);
    return error;
}

static void release(struct ar_qp *qp)
{
    ar_tags_leave(qp);
    ar_queue_memory_free(&qp->sq.memory);
    ar_queue_memory_free(&qp->own_rq.memory);
    ar_pd_base(ar_to_pd(qp->ibv.pd))->datagram_qps -= qp->type == IBV_QPT_UD;
    ar_object_destroy(&qp->object, NULL);
}

struct ibv_qp *ar_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
    int error = check_features(&ar_device_of(context)->limits, init);

    if (!error && init->qp_type == IBV_QPT_XRC_RECV)
        return ar_xrc_create_qp(context, init);
    if (error || (error = check_parts(context, init)))
        return ar_fail(error);

    struct ar_qp *qp = ar_qp_allocate(ar_device_of(context), init->qp_type);
    if (!qp)
        return NULL;
    if (init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
        error = ar_qp_install_builders(qp, init->send_ops_flags, ar_to_pd(init->pd)->parent.td);
    if (!error)
        error = ar_object_add(&qp->object, &qp->ibv, context, init->pd, AR_KIND_QP);
    if (error) {
        free(qp);
        return ar_fail(error);
    }
    connect_parts(qp, init);
    error = create_queues(qp, ar_to_pd(init->pd), init) ?: join_engine(qp);
    if (error) {
        release(qp);
        return ar_fail(error);
    }
    init->cap = qp->attr.cap;
    return &qp->ibv;
}

struct ibv_qp_ex *ar_qp_to_qp_ex(struct ibv_qp *qp)
{
    return ar_to_qp(qp)->extended ? &ar_to_qp(qp)->ex : NULL;
}

/* Only a verb waits for a stopped peer, and it keeps nobody else out of the engine meanwhile. */
static void leave_once_revoked(struct ar_qp *qp, struct ar_engine *engine)
{
    const bool waits = qp->is_revoking && !ar_qp_receives(qp);

    ar_engine_leave(engine);
    if (waits)
        qp->device->peer_access->revoke_qp(qp->device, qp->number);
}

int ar_destroy_qp(struct ibv_qp *ibv)
{
    struct ar_qp *qp = ar_to_qp(ibv);

    if (ar_object_inherited(&qp->object))
        return 0;
    if (qp->xrc.role == AR_XRC_HANDLE)
        return ar_xrc_close_handle(qp);
    if (!ar_list_empty(&qp->groups))
        return ar_result(
            ar_refuse(EBUSY, "QP %#x is still attached to a multicast group", qp->number));

    struct ar_engine *engine = ar_engine_enter(&qp->member);
    /* A peer may have signalled the CQ's channel for a message that is still in its ring. */
    if (qp->attached_links)
        ar_engine_catch_up(engine);
    ar_qp_withdraw(qp);
    leave_once_revoked(qp, engine);
    ar_event_queue_retire(&ar_to_context(ibv->context)->events, &qp->events, &ibv->mutex,
                          &ibv->cond, &ibv->events_completed, AR_ASYNC_CALLS("ibv_destroy_qp"));
    release(qp);
    return 0;
}

/* AR_XRC_MODIFY or AR_XRC_QUERY, on any type of QP. Returns 0 or an explained errno value. */
static int modify_or_query(struct ar_qp *qp, enum ar_xrc_operation operation,
                           struct ibv_qp_attr *attr, int mask)
{
    if (ar_object_inherited(&qp->object))
        return ar_refuse_inherited();
    if (qp->xrc.role == AR_XRC_HANDLE)
        return ar_xrc_call_handle(qp, operation, attr, mask);

    struct ar_engine *engine = ar_engine_enter(&qp->member);
    /* Requests and responses that have already arrived are handled in the old state. */
    if (qp->attached_links)
        ar_engine_catch_up(engine);
    if (operation == AR_XRC_QUERY) {
        ar_qp_describe(qp, attr);
        ar_engine_leave(engine);
        return 0;
    }
    const int error = ar_qp_modify(qp, attr, mask);
    leave_once_revoked(qp, engine);
    return error;
}

int ar_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
    const int error = modify_or_query(ar_to_qp(ibv), AR_XRC_MODIFY, attr, mask);

    if (!error && (mask & IBV_QP_STATE))
        ibv->state = attr->qp_state;
    return ar_result(error);
}

int ar_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask,
                struct ibv_qp_init_attr *init)
{
    struct ar_qp *qp = ar_to_qp(ibv);
    const int error = modify_or_query(qp, AR_XRC_QUERY, attr, 0);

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
