/* Opening and closing the device, and the tables through which the inline verbs arrive. */
#include <stdlib.h>

#include "base/sys.h"
#include "core/ah.h"
#include "core/memory.h"
#include "core/post_send.h"
#include "core/tags.h"
#include "core/verbs.h"
#include "core/xrc.h"

static int query_device_ex(struct ibv_context *context,
                           const struct ibv_query_device_ex_input *input,
                           struct ibv_device_attr_ex *attr, size_t size)
{
    struct ibv_device_attr_ex whole;

    (void)context;
    if ((input && input->comp_mask) || size < sizeof(attr->orig_attr))
        return ar_result(EINVAL);
    ar_device_describe(&whole);
    memset(attr, 0, size);
    memcpy(attr, &whole, ar_min(size, sizeof(whole)));
    return 0;
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
    (void)context;
    if (values->comp_mask & ~(uint32_t)IBV_VALUES_MASK_RAW_CLOCK)
        return ar_result(EINVAL);
    /* As adapters do, this gives the raw count in tv_nsec, to compare with timestamps. */
    if (values->comp_mask)
        values->raw_clock = (struct timespec){.tv_nsec = (long)ar_now_ns()};
    return 0;
}

static int query_port_compat(struct ibv_context *context, uint8_t port,
                             struct _compat_ibv_port_attr *attr)
{
    return ar_query_port(context, port, (struct ibv_port_attr *)attr,
                         offsetof(struct ibv_port_attr, port_cap_flags2));
}

/* The verbs that are left out fail with EOPNOTSUPP in their inline wrappers. */
static const struct verbs_context operations = {
    .query_port = ar_query_port,
    .advise_mr = ar_advise_mr,
    .alloc_null_mr = ar_alloc_null_mr,
    .reg_dm_mr = ar_reg_dm_mr,
    .alloc_dm = ar_alloc_dm,
    .free_dm = ar_free_dm,
    .alloc_parent_domain = ar_alloc_parent_domain,
    .dealloc_td = ar_dealloc_td,
    .alloc_td = ar_alloc_td,
    .modify_cq = ar_modify_cq,
    .query_rt_values = query_rt_values,
    .create_cq_ex = ar_create_cq_ex,
    .query_device_ex = query_device_ex,
    .open_qp = ar_open_qp,
    .create_qp_ex = ar_create_qp_ex,
    .post_srq_ops = ar_post_srq_ops,
    .get_srq_num = ar_get_srq_num,
    .create_srq_ex = ar_create_srq_ex,
    .open_xrcd = ar_open_xrcd,
    .close_xrcd = ar_close_xrcd,
    .sz = sizeof(struct verbs_context),
    .context.ops =
        {
            ._compat_query_device = ar_query_device,
            ._compat_query_port = query_port_compat,
            .alloc_mw = ar_alloc_mw,
            .bind_mw = ar_bind_mw,
            .dealloc_mw = ar_dealloc_mw,
            .poll_cq = ar_poll_cq,
            .req_notify_cq = ar_req_notify_cq,
            .post_srq_recv = ar_post_srq_recv,
            .post_send = ar_post_send,
            .post_recv = ar_post_recv,
        },

    .context.mutex = PTHREAD_MUTEX_INITIALIZER,
    .context.abi_compat = __VERBS_ABI_IS_EXTENDED,
};

struct ibv_context *ar_open_device(struct ibv_device *device)
{
    struct ar_context *context = calloc(1, sizeof(*context));

    if (!context)
        return NULL;
    context->verbs = operations;
    context->verbs.context.device = device;
    context->verbs.context.num_comp_vectors = (int)ar_limits.comp_vectors;

    const int error = ar_context_enlist(context);
    if (error) {
        free(context);
        return ar_fail(error);
    }
    return &context->verbs.context;
}

static int destroy_object(struct ar_object *object)
{
#define IBV_OF(type) (&ar_container_of(object, struct type, object)->ibv)
    switch (object->kind) {
    case AR_KIND_QP:
        ar_qp_leave_groups(ar_to_qp(IBV_OF(ar_qp)));
        return ar_destroy_qp(IBV_OF(ar_qp));
    case AR_KIND_SRQ:
        return ar_destroy_srq(IBV_OF(ar_srq));
    case AR_KIND_MW:
        return ar_dealloc_mw(IBV_OF(ar_mw));
    case AR_KIND_MR:
        return ar_dereg_mr(IBV_OF(ar_mr));
    case AR_KIND_AH:
        return ar_destroy_ah(IBV_OF(ar_ah));
    case AR_KIND_DM:
        return ar_free_dm(IBV_OF(ar_dm));
    case AR_KIND_CQ:
        return ar_destroy_cq(IBV_OF(ar_cq));
    case AR_KIND_COMP_CHANNEL:
        return ar_destroy_comp_channel(IBV_OF(ar_comp_channel));
    case AR_KIND_XRCD:
        return ar_close_xrcd(IBV_OF(ar_xrcd));
    case AR_KIND_PD:
        return ar_dealloc_pd(IBV_OF(ar_pd));
    default:
        return ar_dealloc_td(IBV_OF(ar_td));
    }
#undef IBV_OF
}

/* As the kernel does for an adapter, so that no traffic outlives the context. */
static void destroy_leftovers(struct ar_context *context)
{
    context->events.closing = true;
    ar_list_for_each(struct ar_comp_channel, channel, &context->objects[AR_KIND_COMP_CHANNEL],
                     object.node)
        channel->events.closing = true;
    /* Newest first: a parent domain goes before its protection domain. */
    for (struct ar_list *list = context->objects; list < context->objects + AR_KIND_COUNT; list++)
        while (!ar_list_empty(list) &&
               destroy_object(ar_container_of(list->prev, struct ar_object, node)) == 0)
            continue;
}

int ar_close_device(struct ibv_context *context)
{
    struct ar_context *own = ar_to_context(context);

    if (own->generation == ar_fork_generation) {
        destroy_leftovers(own);
        ar_device_lock();
        ar_list_remove(&own->node);
        ar_device_unlock();
        ar_event_queue_destroy(&own->events);
    } else {
        ar_sys_close(own->events.fd);
    }
    free(own);
    return 0;
}
