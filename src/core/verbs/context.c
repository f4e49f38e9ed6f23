#include "core/verbs/context.h"

#include <stdlib.h>

#include "base/shortage.h"
#include "base/sys.h"
#include "core/device/derived_verbs.h"
#include "core/queue/channel.h"
#include "core/verbs/comp_channel.h"
#include "core/verbs/cq.h"
#include "core/verbs/dm.h"
#include "core/verbs/mr.h"
#include "core/verbs/multicast.h"
#include "core/verbs/mw.h"
#include "core/verbs/object.h"
#include "core/verbs/qp.h"
#include "core/verbs/srq.h"
#include "core/verbs/xrc.h"

struct ibv_context *ar_open_device(struct ibv_device *device)
{
    struct ar_context *context = calloc(1, sizeof(*context));

    if (!context)
        return ar_fail(ar_refuse_for(ENOMEM, "cannot open the device"));
    context->generation = UINT32_MAX;
    context->events.fd = -1;
    /* A verb that gets no entry fails with EOPNOTSUPP in its inline wrapper. */
    context->verbs.sz = sizeof(context->verbs);
    context->verbs.context = (struct ibv_context){
        .device = device,
        .ops = {._compat_query_device = ar_query_device,
                ._compat_query_port = (void *)ar_query_old_port},
        .num_comp_vectors = (int)ar_to_device(device)->limits.comp_vectors,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .abi_compat = __VERBS_ABI_IS_EXTENDED,
    };

    const int error = ar_context_register(context);
    if (error) {
        free(context);
        return ar_fail(error);
    }
    return &context->verbs.context;
}

static int destroy_object(struct ar_object *object)
{
    switch (object->kind) {
    case AR_KIND_QP:
        ar_qp_leave_groups(ar_to_qp(object->public));
        return ar_destroy_qp(object->public);
    case AR_KIND_SRQ:
        return ar_destroy_srq(object->public);
    case AR_KIND_MW:
        return ar_dealloc_mw(object->public);
    case AR_KIND_MR:
        return ar_dereg_mr(object->public);
    case AR_KIND_DM:
        return ar_free_dm(object->public);
    case AR_KIND_CQ:
        return ar_destroy_cq(object->public);
    case AR_KIND_COMP_CHANNEL:
        return ar_destroy_comp_channel(object->public);
    case AR_KIND_XRCD:
        return ar_close_xrcd(object->public);
    default:
        return ar_object_destroy(object, NULL);
    }
}

/* As uverbs_destroy_ufile_hw() does in Linux, so that no traffic outlives the context. */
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
    struct ar_device *device = ar_device_of(context);
    struct ar_context *own = ar_to_context(context);

    if (own->generation == ar_process.generation) {
        destroy_leftovers(own);
        pthread_mutex_lock(&device->lock);
        ar_list_remove(&own->node);
        pthread_mutex_unlock(&device->lock);
        ar_event_queue_close(&own->events);
        ar_event_queue_release(&own->events);
    } else {
        ar_sys_close(own->events.fd);
        free(own);
    }
    return 0;
}

int ar_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    struct ar_context *own = ar_to_context(context);

    if (ar_result(ar_context_register(own)))
        return -1;
    return ar_event_queue_take(&own->events, event);
}
