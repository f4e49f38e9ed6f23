#include "core/verbs/srq.h"

#include <stdlib.h>

#include "core/device/membership.h"
#include "core/device/numbers.h"
#include "core/queue/tag_list.h"
#include "core/queue/xrc.h"
#include "core/verbs/object.h"

static enum ibv_srq_type type_of(const struct ibv_srq_init_attr_ex *init)
{
    return init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? init->srq_type : IBV_SRQT_BASIC;
}

static int check_depth(const struct ibv_context *context, uint32_t depth)
{
    const struct ar_limits *limits = &ar_device_of(context)->limits;

    if (!depth || depth > limits->srq_wr)
        return ar_refuse(EINVAL, "an SRQ cannot hold %u receives: the range is 1 to %u", depth,
                         limits->srq_wr);
    return 0;
}

static int check_create(const struct ibv_context *context, const struct ibv_srq_init_attr_ex *init)
{
    const struct ar_limits *limits = &ar_device_of(context)->limits;
    const enum ibv_srq_type type = type_of(init);

    if (!limits->objects[AR_KIND_SRQ])
        return ar_decline(EOPNOTSUPP, "cannot create an SRQ: the profile has none");
    if (type == IBV_SRQT_TM && !limits->tags)
        return ar_decline(EOPNOTSUPP, "cannot create an SRQ: the profile has no tag matching");
    if (init->comp_mask >= IBV_SRQ_INIT_ATTR_RESERVED)
        return ar_decline(EINVAL, "ibv_create_srq_ex: unknown comp_mask %#x", init->comp_mask);
    if (type > IBV_SRQT_TM)
        return ar_decline(EOPNOTSUPP, "ibv_create_srq_ex: type %d is not supported",
                          init->srq_type);
    if (!(init->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !init->pd || init->pd->context != context)
        return ar_refuse(EINVAL, "cannot create an SRQ: it needs a PD of this context");
    if (type != IBV_SRQT_BASIC &&
        (!(init->comp_mask & IBV_SRQ_INIT_ATTR_CQ) || !init->cq || init->cq->context != context))
        return ar_refuse(EINVAL, "an XRC SRQ or a TM-SRQ needs a CQ of this context");
    if (type == IBV_SRQT_XRC && (!(init->comp_mask & IBV_SRQ_INIT_ATTR_XRCD) || !init->xrcd ||
                                 init->xrcd->context != context))
        return ar_refuse(EINVAL, "an XRC SRQ needs an XRC domain of this context");
    if (type == IBV_SRQT_TM && !(init->comp_mask & IBV_SRQ_INIT_ATTR_TM))
        return ar_refuse(EINVAL, "a TM-SRQ needs IBV_SRQ_INIT_ATTR_TM and tm_cap");
    if ((type != IBV_SRQT_BASIC && ar_object_inherited(&ar_to_cq(init->cq)->object)) ||
        (type == IBV_SRQT_XRC && ar_object_inherited(&ar_to_xrcd(init->xrcd)->object)))
        return ar_refuse_inherited();
    if (init->attr.max_sge > limits->srq_sge)
        return ar_refuse(EINVAL, "an SRQ cannot have %u SGEs: the limit is %u", init->attr.max_sge,
                         limits->srq_sge);
    return check_depth(context, init->attr.max_wr);
}

/* Gives an XRC SRQ its number, by which peers on the host find its engine. */
static int join_domain(struct ar_srq *srq, struct ar_xrcd *xrcd)
{
    struct ar_device *device = ar_device_of(srq->ibv.context);

    srq->number = ar_number_reserve(device, srq);
    if (!srq->number)
        return ar_refuse(ENOMEM,
                         "cannot create an XRC SRQ: it takes a QP number, and this process can get "
                         "no more: destroy some QPs, or end other processes that use the device");
    srq->xrcd = xrcd;
    ar_object_use(&srq->object, &xrcd->object);
    ar_engine_merge(&xrcd->member, &srq->target.cq->member);

    struct ar_number_record *record = ar_own_record(device, srq->number);
    record->is_srq = true;
    record->xrcd_id = xrcd->id;
    srq->member.published_id = &record->engine_id;
    return 0;
}

/* A basic SRQ starts an engine of its own. The other types join that of their CQ. */
static int join_engine(struct ar_srq *srq, const struct ibv_srq_init_attr_ex *init)
{
    if (type_of(init) == IBV_SRQT_BASIC)
        return ar_engine_create(ar_device_of(srq->ibv.context), &srq->member,
                                ar_to_pd(init->pd)->parent.td);
    ar_rq_aim(&srq->rq, ar_to_cq(init->cq), &srq->target);
    ar_object_use(&srq->object, &srq->target.cq->object);

    const int error = type_of(init) == IBV_SRQT_XRC ? join_domain(srq, ar_to_xrcd(init->xrcd))
                                                    : ar_tags_create(srq, &init->tm_cap);
    if (error)
        return error;
    struct ar_engine *engine = ar_engine_enter(&srq->target.cq->member);
    ar_engine_add(engine, &srq->member);
    if (srq->xrcd)
        ar_own_record(engine->device, srq->number)->number = srq->number;
    ar_engine_leave(engine);
    return 0;
}

struct ibv_srq *ar_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
    int error = check_create(context, init);
    if (error)
        return ar_fail(error);

    struct ar_pd *pd = ar_to_pd(init->pd);
    struct ar_srq *srq = ar_object_create(struct ar_srq, context, init->pd, AR_KIND_SRQ);
    if (!srq)
        return NULL;
    srq->ibv = (struct ibv_srq){.context = context,
                                .srq_context = init->srq_context,
                                .pd = init->pd,
                                .mutex = PTHREAD_MUTEX_INITIALIZER,
                                .cond = PTHREAD_COND_INITIALIZER};
    srq->target = (struct ar_target){.rq = &srq->rq, .pd_id = pd->id};
    ar_list_init(&srq->responders);
    error = ar_rq_init(&srq->rq, pd, AR_KIND_SRQ, init->attr.max_wr,
                       (uint32_t)ar_max(init->attr.max_sge, 1));
    if (error || (error = join_engine(srq, init))) {
        ar_queue_memory_free(&srq->rq.memory);
        ar_object_destroy(&srq->object, NULL);
        return ar_fail(error);
    }
    init->attr.max_wr = srq->rq.capacity;
    init->attr.max_sge = srq->rq.max_sge;
    return &srq->ibv;
}

static int modify(struct ar_srq *srq, struct ibv_srq_attr *attr, int mask, struct ar_rq *resized)
{
    const uint32_t outstanding = srq->rq.posted - ar_retired_count(&srq->rq.retired);
    const uint32_t capacity = mask & IBV_SRQ_MAX_WR ? resized->capacity : srq->rq.capacity;

    if ((mask & IBV_SRQ_MAX_WR) && attr->max_wr < outstanding)
        return ar_refuse(EINVAL, "cannot resize an SRQ to %u: it holds %u receives", attr->max_wr,
                         outstanding);
    if ((mask & IBV_SRQ_LIMIT) && attr->srq_limit > capacity)
        return ar_refuse(EINVAL, "an SRQ's limit of %u is above its size, %u", attr->srq_limit,
                         capacity);
    if (mask & IBV_SRQ_MAX_WR) {
        ar_rq_resize(&srq->rq, resized);
        attr->max_wr = capacity;
    }
    if (mask & IBV_SRQ_LIMIT)
        srq->rq.limit = attr->srq_limit;
    return 0;
}

int ar_modify_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr, int mask)
{
    struct ar_srq *srq = ar_to_srq(ibv);
    struct ar_rq resized = {0};
    int error = ar_object_inherited(&srq->object) ? ar_refuse_inherited() : 0;

    if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
        error = ar_refuse(EINVAL, "ibv_modify_srq: unknown mask %#x", mask);
    else if ((mask & IBV_SRQ_MAX_WR) &&
             !(ar_device_of(ibv->context)->limits.cap_flags & IBV_DEVICE_SRQ_RESIZE))
        error = ar_decline(EOPNOTSUPP, "ibv_modify_srq: the profile cannot resize an SRQ");
    if (!error && (mask & IBV_SRQ_MAX_WR))
        error = check_depth(ibv->context, attr->max_wr)
                    ?: ar_rq_init(&resized, ar_to_pd(ibv->pd), AR_KIND_SRQ, attr->max_wr,
                                  srq->rq.max_sge);
    if (!error) {
        struct ar_engine *engine = ar_engine_enter(&srq->member);
        ar_guard_lock_second(&srq->rq.guard);
        error = modify(srq, attr, mask, &resized);
        ar_guard_unlock_second(&srq->rq.guard);
        ar_engine_leave(engine);
    }
    ar_queue_memory_free(&resized.memory);
    return ar_result(error);
}

int ar_query_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr)
{
    const struct ar_srq *srq = ar_to_srq(ibv);
    struct ar_engine *engine = ar_engine_enter(&srq->member);

    if (!engine)
        return ar_result(ar_refuse_inherited());
    *attr = (struct ibv_srq_attr){srq->rq.capacity, srq->rq.max_sge, srq->rq.limit};
    ar_engine_leave(engine);
    return 0;
}

int ar_get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
    if (!ar_to_srq(srq)->number)
        return ar_result(ar_decline(EOPNOTSUPP, "ibv_get_srq_num: only an XRC SRQ has a number"));
    *number = ar_to_srq(srq)->number;
    return 0;
}

static void release(void *ibv)
{
    struct ar_srq *srq = ar_to_srq(ibv);
    struct ar_engine *engine = ar_engine_enter(&srq->member);

    if (srq->xrcd) {
        ar_list_for_each(struct ar_qp, qp, &srq->responders, xrc.srq_node)
            ar_xrc_deselect_srq(qp);
        ar_cq_purge(srq->target.cq, 0, &srq->rq.retired);
        ar_number_release(engine->device, srq->number);
    }
    if (srq->shown_number)
        ar_number_release(engine->device, srq->shown_number);
    if (srq->tags)
        ar_cq_purge(srq->target.cq, 0, &srq->tags->ops_retired);
    ar_engine_remove(&srq->member);
    ar_engine_leave(engine);
    ar_event_queue_retire(&srq->object.context->events, &srq->events, &srq->ibv.mutex,
                          &srq->ibv.cond, &srq->ibv.events_completed,
                          AR_ASYNC_CALLS("ibv_destroy_srq"));
    free(srq->tags);
    ar_queue_memory_free(&srq->rq.memory);
}

int ar_destroy_srq(struct ibv_srq *ibv)
{
    return ar_object_destroy(&ar_to_srq(ibv)->object, release);
}

int ar_post_srq_ops(struct ibv_srq *ibv, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad_wr)
{
    const struct ar_srq *srq = ar_to_srq(ibv);
    struct ar_engine *engine = ar_engine_enter(&srq->member);
    int error = engine ? 0 : ar_refuse_inherited();

    if (!error && !srq->tags)
        error = ar_refuse(EINVAL, "ibv_post_srq_ops: the SRQ is not of the type IBV_SRQT_TM");
    while (wr && !error && !(error = ar_tag_list_run(srq, wr)))
        wr = wr->next;
    if (engine)
        ar_engine_leave(engine);
    if (error)
        *bad_wr = wr;
    return ar_result(error);
}
