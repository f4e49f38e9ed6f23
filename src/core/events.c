#include "core/events.h"

#include "core/qp.h"
#include "core/verbs.h"

static void raise_on(struct ibv_context *context, struct ar_event_source *source,
                     struct ibv_async_event event)
{
    ar_event_queue_push(&ar_to_context(context)->events, source, event);
}

static void raise_on_qp(struct ar_qp *qp, enum ibv_event_type type)
{
    raise_on(qp->ibv.context, &qp->events, (struct ibv_async_event){{.qp = &qp->ibv}, type});
}

void ar_raise_qp_event(struct ar_qp *qp, enum ibv_event_type type)
{
    if (qp->type != IBV_QPT_XRC_RECV) {
        raise_on_qp(qp, type);
        return;
    }
    ar_list_for_each(struct ar_qp, handle, &qp->handles, handles)
        raise_on_qp(handle, type);
}

void ar_raise_cq_event(struct ar_cq *cq, enum ibv_event_type type)
{
    raise_on(cq->ibv.context, &cq->async_events, (struct ibv_async_event){{.cq = &cq->ibv}, type});
}

void ar_raise_srq_event(struct ar_srq *srq, enum ibv_event_type type)
{
    raise_on(srq->ibv.context, &srq->events, (struct ibv_async_event){{.srq = &srq->ibv}, type});
}

void ar_raise_port_event(enum ibv_event_type type)
{
    ar_device_lock();
    ar_list_for_each(struct ar_context, context, &ar_contexts, node)
        raise_on(&context->verbs.context, NULL,
                 (struct ibv_async_event){{.port_num = AR_PORT}, type});
    ar_device_unlock();
}

int ar_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    struct ar_context *own = ar_to_context(context);

    if (ar_result(ar_context_enlist(own)))
        return -1;
    return ar_event_queue_take(&own->events, event);
}
