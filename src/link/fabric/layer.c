#include "link/fabric/layer.h"

#include <stdlib.h>

#include "core/device/port.h"
#include "core/host/bus.h"
#include "core/queue/post_queued.h"
#include "link/fabric/requests.h"

struct layer {
    struct ar_device *device;
    struct ar_bus_service service;
    struct ar_link links[AR_LINK_COUNT];
    const struct ar_link *below[AR_LINK_COUNT];
};

static const struct ar_link *below(const struct ar_qp *qp, enum ar_link_id link)
{
    return ((const struct layer *)qp->device->port.fabric_layer)->below[link];
}

static bool is_path_open(const struct ar_qp *qp)
{
    return ar_load_relaxed(qp->fabric_qp->epoch) == qp->fabric_qp->open_epoch;
}

static int post(struct ar_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    return ar_likely(is_path_open(qp)) ? qp->fabric_qp->path->post[wr->opcode](qp, wr, bad_wr)
                                       : ar_post_queued(qp, wr, bad_wr);
}

static bool transmit(struct ar_qp *qp, struct ar_wqe *wqe)
{
    return is_path_open(qp) && qp->fabric_qp->path->transmit[wqe->opcode](qp, wqe);
}

static const struct ar_path guarded_path = {{[0 ... AR_PATH_OPCODES - 1] = post},
                                            {[0 ... AR_PATH_OPCODES - 1] = transmit}};

static struct ar_fabric_qp *create_fabric_qp(struct ar_qp *qp)
{
    struct ar_fabric_qp *fabric_qp =
        calloc(1, sizeof(*fabric_qp) + ((size_t)qp->sq.mask + 1) * sizeof(uint64_t));

    if (!fabric_qp)
        return NULL;
    fabric_qp->qp = qp;
    fabric_qp->fabric = ar_device_fabric(qp->device);
    fabric_qp->epoch = &fabric_qp->fabric->epoch;
    fabric_qp->path = below(qp, AR_LINK_LOCAL)->path;
    fabric_qp->own_lid = ar_device_fabric_lid(qp->device);
    fabric_qp->first_untimed = fabric_qp->first_unpaced = fabric_qp->pacing = qp->sq.next;
    ar_fabric_requests_init(fabric_qp);
    return fabric_qp;
}

static void put_fabric_qp(struct ar_qp *qp)
{
    if (--qp->fabric_qp->attachments)
        return;
    ar_timer_cancel(&qp->fabric_qp->timer);
    free(qp->fabric_qp);
    qp->fabric_qp = NULL;
}

static int attach(struct ar_qp *qp, enum ar_link_id link)
{
    if (!qp->fabric_qp && !(qp->fabric_qp = create_fabric_qp(qp)))
        return ENOMEM;
    qp->fabric_qp->attachments++;

    const int error = below(qp, link)->attach(qp);
    if (error)
        put_fabric_qp(qp);
    return error;
}

static void detach(struct ar_qp *qp, enum ar_link_id link)
{
    below(qp, link)->detach(qp);
    put_fabric_qp(qp);
}

#define OPERATIONS(name, link)                                                            \
    static int attach_##name(struct ar_qp *qp)                                            \
    {                                                                                     \
        return attach(qp, link);                                                          \
    }                                                                                     \
    static void detach_##name(struct ar_qp *qp)                                           \
    {                                                                                     \
        detach(qp, link);                                                                 \
    }                                                                                     \
    static enum ar_send_result send_##name(struct ar_qp *qp, struct ar_wqe *wqe,          \
                                           const struct ar_buffer *buffer)                \
    {                                                                                     \
        return ar_fabric_send(qp, wqe, buffer, below(qp, link), (link) == AR_LINK_LOCAL); \
    }                                                                                     \
    static const struct ar_link name##_operations = {attach_##name, detach_##name,        \
                                                     .send = send_##name}

OPERATIONS(local, AR_LINK_LOCAL);
OPERATIONS(roce, AR_LINK_ROCE);

static void stack(struct layer *layer, enum ar_link_id id, const struct ar_link *own)
{
    struct ar_link *link = &layer->links[id];

    layer->below[id] = ar_device_link(layer->device, id);
    *link = *layer->below[id];
    link->attach = own->attach;
    link->detach = own->detach;
    link->send = own->send;
    link->path = link->path ? &guarded_path : NULL;
    link->release_held = ar_fabric_release_held;
    link->loses_nak = ar_fabric_loses_nak;
    layer->device->port.links[id] = link;
}

/* The reply tells the caller that the port's events have been raised. */
static void take_call(const struct ar_bus_call *call, void *message, size_t size)
{
    ar_port_refresh(ar_container_of(call->service, struct layer, service)->device);
    ar_bus_answer(call, message, size, -1);
}

int ar_fabric_layer_add(struct ar_device *device)
{
    struct layer *layer = ar_process_allocate(sizeof(*layer));

    if (!layer)
        return ENOMEM;
    layer->device = device;
    device->port.fabric_layer = layer;
    stack(layer, AR_LINK_LOCAL, &local_operations);
    if (device->config.wire_only && ar_fabric_is_shaped(ar_device_fabric(device)))
        stack(layer, AR_LINK_ROCE, &roce_operations);
    layer->service = (struct ar_bus_service){.id = AR_BUS_FABRIC, .answer = take_call};
    ar_bus_add_service(device->bus, &layer->service);
    /* A call that came before now was refused. */
    ar_port_refresh(device);
    return 0;
}
