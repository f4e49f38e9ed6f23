#include "core/queue/events.h"

void ar_raise_handle_event(struct ar_qp *qp, enum ibv_event_type type)
{
    ar_event_queue_push(&ar_to_context(qp->ibv.context)->events, &qp->events,
                        (struct ibv_async_event){{.qp = &qp->ibv}, type});
}

void ar_raise_qp_event(struct ar_qp *qp, enum ibv_event_type type)
{
    if (qp->type != IBV_QPT_XRC_RECV) {
        ar_raise_handle_event(qp, type);
        return;
    }
    ar_list_for_each(struct ar_qp, handle, &qp->xrc.handles, xrc.handles)
        ar_raise_handle_event(handle, type);
    qp->recv_ops->raised(qp, type);
}

void ar_raise_srq_event(struct ar_srq *srq, enum ibv_event_type type)
{
    ar_event_queue_push(&ar_to_context(srq->ibv.context)->events, &srq->events,
                        (struct ibv_async_event){{.srq = &srq->ibv}, type});
}
