/* Creating and destroying QPs. */
#include "core/qp.h"

#include <stdlib.h>

#include "base/log.h"
#include "core/post_send.h"
#include "core/tags.h"
#include "core/verbs.h"
#include "core/xrc.h"

enum {
    KNOWN_MASK = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
                 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
    DEFINED_MASK = (IBV_QP_INIT_ATTR_SEND_OPS_FLAGS << 1) - 1,
    /* A request's slot has room for at least this much inline data. */
    MIN_INLINE = 48,
};

struct ar_qp *ar_qp_enter_number(uint32_t number)
{
    struct ar_engine *engine = ar_engine_enter_number(number);
    struct ar_qp *qp = engine ? ar_qp_find(engine, number) : NULL;

    if (engine && !qp)
        ar_engine_leave(engine);
    return qp;
}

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

static int check_sizes(const struct ibv_qp_init_attr_ex *init)
{
    const struct ibv_qp_cap *cap = &init->cap;

    if (check_size("max_send_wr", cap->max_send_wr, ar_limits.qp_wr) ||
        check_size("max_send_sge", cap->max_send_sge, ar_limits.sge))
        return EINVAL;
    /* No query reports this limit, so programs find it by trying. */
    if (cap->max_inline_data > ar_limits.inline_bytes)
        return ar_decline(EINVAL, "cannot create a QP: max_inline_data is %u, above %u",
                          cap->max_inline_data, ar_limits.inline_bytes);
    if (has_own_receives(init) && (check_size("max_recv_wr", cap->max_recv_wr, ar_limits.qp_wr) ||
                                   check_size("max_recv_sge", cap->max_recv_sge, ar_limits.sge)))
        return EINVAL;
    return 0;
}

static int check_features(const struct ibv_qp_init_attr_ex *init)
{
    const enum ibv_qp_type type = init->qp_type;

    if (init->comp_mask & ~(uint32_t)DEFINED_MASK)
        return ar_decline(EINVAL, "ibv_create_qp_ex: unknown comp_mask %#x", init->comp_mask);
    if (type == IBV_QPT_RAW_PACKET || type == IBV_QPT_DRIVER)
        return ar_decline(EOPNOTSUPP, "QPs of type %d are not supported", type);
    if ((type < IBV_QPT_RC || type > IBV_QPT_UD) && type != IBV_QPT_XRC_SEND &&
        type != IBV_QPT_XRC_RECV)
        return ar_refuse(EINVAL, "cannot create a QP: %d is no QP type", type);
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
    return check_sizes(init);
}

struct ar_qp *ar_qp_allocate(enum ibv_qp_type type)
{
    struct ar_qp *qp = ar_allocate_object(sizeof(*qp));

    if (!qp)
        return NULL;
    qp->ibv = (struct ibv_qp){
        .qp_type = type, .mutex = PTHREAD_MUTEX_INITIALIZER, .cond = PTHREAD_COND_INITIALIZER};
    qp->type = type;
    for (uint32_t opcode = 0; opcode < AR_WR_OPCODE_COUNT; opcode++)
        qp->opcodes |= (ar_opcodes[opcode].transports >> type & 1U) << opcode;
    qp->max_message = ar_limits.message_bytes;
    ar_list_init(&qp->groups);
    ar_list_init(&qp->handles);
    ar_list_init(&qp->srq_node);
    return qp;
}

int ar_qp_publish(struct ar_qp *qp, struct ar_engine *engine)
{
    qp->ibv.qp_num = qp->number = ar_number_reserve(qp);
    if (!qp->number)
        return ar_refuse(ENOMEM, "cannot create a QP: this process has no QP number left");

    struct ar_number_record *record = ar_own_record(qp->number);
    record->is_srq = false;
    record->xrcd_id = qp->xrcd_id;
    qp->member.published_id = &record->engine_id;
    ar_engine_add(engine, &qp->member);
    record->number = qp->number;
    return 0;
}

void ar_qp_withdraw(struct ar_qp *qp)
{
    ar_qp_reset(qp);
    ar_number_release(qp->number);
    ar_engine_remove(&qp->member);
}

static int create_queues(struct ar_qp *qp, struct ar_pd *pd, const struct ibv_qp_init_attr_ex *init)
{
    /* The send queue of a TM-SRQ's QP is the device's own. */
    const struct ibv_qp_cap for_tags = {.max_send_wr = AR_TAG_QUEUE_DEPTH,
                                        .max_send_sge = AR_TAG_SGES};
    const struct ibv_qp_cap *wanted = qp->srq && qp->srq->tags ? &for_tags : &init->cap;
    struct ibv_qp_cap *cap = &qp->attr.cap;
    const uint32_t slots = ar_ceil_pow2(wanted->max_send_wr);

    cap->max_send_wr = wanted->max_send_wr ? (uint32_t)ar_min(slots, ar_limits.qp_wr) : 0;
    cap->max_send_sge = (uint32_t)ar_max(wanted->max_send_sge, 1);
    cap->max_inline_data =
        (uint32_t)ar_min(ar_max(wanted->max_inline_data, MIN_INLINE), ar_limits.inline_bytes);
    qp->sq.mask = slots - 1;
    qp->sq.stride = (uint32_t)ar_align_up(
        sizeof(struct ar_wqe) +
            ar_max(cap->max_send_sge * sizeof(struct ibv_sge), cap->max_inline_data),
        sizeof(struct ibv_sge));
    int error =
        ar_queue_memory_alloc(&qp->sq.memory, pd, AR_KIND_QP, (size_t)slots * qp->sq.stride);
    qp->sq.entries = qp->sq.memory.data;

    if (!error && has_own_receives(init)) {
        error = ar_rq_init(&qp->own_rq, pd, AR_KIND_QP, init->cap.max_recv_wr,
                           (uint32_t)ar_max(init->cap.max_recv_sge, 1));
        qp->rq = &qp->own_rq;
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
    if (qp->type == IBV_QPT_XRC_SEND)
        return;
    qp->ibv.recv_cq = init->recv_cq;
    qp->recv_cq = ar_to_cq(init->recv_cq);
    qp->ibv.srq = init->srq;
    if (init->srq) {
        qp->srq = ar_to_srq(init->srq);
        qp->rq = &qp->srq->rq;
    }
}

/* `change` is 1 or -1. */
static void count_uses(const struct ar_qp *qp, int change)
{
    ar_to_cq(qp->ibv.send_cq)->object.users += (uint32_t)change;
    if (qp->ibv.recv_cq)
        ar_to_cq(qp->ibv.recv_cq)->object.users += (uint32_t)change;
    if (qp->srq)
        qp->srq->object.users += (uint32_t)change;
    if (qp->type == IBV_QPT_UD)
        ar_pd_base(ar_to_pd(qp->ibv.pd))->datagram_qps += (uint32_t)change;
}

static int join_engine(struct ar_qp *qp)
{
    if (qp->recv_cq)
        ar_engine_merge(&qp->send_cq->member, &qp->recv_cq->member);
    if (qp->srq)
        ar_engine_merge(&qp->send_cq->member, &qp->srq->member);

    struct ar_engine *engine = ar_engine_enter(&qp->send_cq->member);
    int error = qp->srq && qp->srq->tags ? ar_tags_join(qp) : 0;
    if (!error)
        error = ar_qp_publish(qp, engine);
    ar_engine_leave(engine);
    return error;
}

static void release(struct ar_qp *qp)
{
    ar_tags_leave(qp);
    ar_queue_memory_free(&qp->sq.memory);
    ar_queue_memory_free(&qp->own_rq.memory);
    ar_pd_remove_object(ar_to_pd(qp->ibv.pd), &qp->object);
    free(qp);
}

struct ibv_qp *ar_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
    int error = check_features(init);

    if (!error && init->qp_type == IBV_QPT_XRC_RECV)
        return ar_xrc_create_qp(context, init);
    if (!error)
        error = check_parts(context, init);
    if (error)
        return ar_fail(error);

    struct ar_qp *qp = ar_qp_allocate(init->qp_type);
    if (!qp)
        return NULL;
    connect_parts(qp, init);
    if (init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
        error = ar_qp_install_builders(qp, init->send_ops_flags);
    if (!error)
        error = ar_pd_add_object(ar_to_pd(init->pd), &qp->object, AR_KIND_QP);
    if (error) {
        free(qp);
        return ar_fail(error);
    }
    error = create_queues(qp, ar_to_pd(init->pd), init);
    if (!error)
        error = join_engine(qp);
    if (error) {
        release(qp);
        return ar_fail(error);
    }
    count_uses(qp, 1);
    init->cap = qp->attr.cap;
    return &qp->ibv;
}

struct ibv_qp *ar_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
    struct ibv_qp_init_attr_ex extended = {
        .qp_context = init->qp_context,
        .send_cq = init->send_cq,
        .recv_cq = init->recv_cq,
        .srq = init->srq,
        .cap = init->cap,
        .qp_type = init->qp_type,
        .sq_sig_all = init->sq_sig_all,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = pd,
    };
    struct ibv_qp *qp = ar_create_qp_ex(pd->context, &extended);

    init->cap = extended.cap;
    return qp;
}

struct ibv_qp_ex *ar_qp_to_qp_ex(struct ibv_qp *qp)
{
    return ar_to_qp(qp)->extended ? &ar_to_qp(qp)->ex : NULL;
}

/* Only the last byte is promised to land last, and this asks about every byte. */
int ar_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags)
{
    (void)qp;
    (void)opcode;
    (void)flags;
    return 0;
}

/* An adapter sends a datagram at once, and programs destroy the QP right after posting one. */
static struct ar_engine *enter_after_first_contact(struct ar_qp *qp)
{
    for (uint32_t round = 0;; ar_backoff(&round)) {
        struct ar_engine *engine = ar_engine_enter(&qp->member);

        if (!qp->link_state[AR_LINK_LOCAL] || !ar_links[AR_LINK_LOCAL]->makes_contact(qp))
            return engine;
        ar_engine_leave(engine);
    }
}

int ar_destroy_qp(struct ibv_qp *ibv)
{
    struct ar_qp *qp = ar_to_qp(ibv);

    if (ar_object_inherited(&qp->object))
        return 0;
    if (qp->is_handle)
        return ar_xrc_close_handle(qp);
    if (!ar_list_empty(&qp->groups))
        return ar_result(
            ar_refuse(EBUSY, "QP %#x is still attached to a multicast group", qp->number));

    struct ar_engine *engine = enter_after_first_contact(qp);
    ar_qp_withdraw(qp);
    ar_engine_leave(engine);
    ar_event_queue_retire(&ar_to_context(ibv->context)->events, &qp->events, &ibv->mutex,
                          &ibv->cond, &ibv->events_completed);
    count_uses(qp, -1);
    release(qp);
    return 0;
}
