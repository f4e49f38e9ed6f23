#include "cm/id/listener.h"

#include <stdlib.h>

#include "base/log.h"
#include "cm/id/event_channel.h"
#include "cm/id/id.h"
#include "cm/id/report.h"
#include "core/device/port.h"

enum {
    MAX_BACKLOG = 1024,
    /* Requests from the wire beyond this many are dropped, and their senders repeat them. */
    MAX_WIRE_OVERFLOW = 1 << 16,
};

int ar_cm_id_listen(struct ar_cm_id *id, uint32_t backlog)
{
    const struct ar_cm_address wildcard = {.family = AF_INET, .space = id->space};
    int error;

    if (id->state == AR_CM_ID_IDLE && (error = ar_cm_id_bind(id, &wildcard)))
        return error;
    if (id->state != AR_CM_ID_BOUND)
        return ar_cm_id_refuse(id, "rdma_listen");
    if ((error = ar_cm_id_claim_port(id, AR_CM_USE_LISTENING)))
        return error;
    id->backlog_room = backlog > 0 && backlog < MAX_BACKLOG ? backlog : MAX_BACKLOG;
    id->state = AR_CM_ID_LISTENING;
    ar_cm_agent_listen(id->cma->agent, id->source.port, true);
    ar_log(AR_LOG_INFO, "rdma_cm: listening on %s", ar_cm_address_text(&id->source).text);
    return 0;
}

/* Linux drops a request past the backlog, and its sender retries. Here it waits for room. */
static void fill_backlog(struct ar_cm_id *listener)
{
    ar_list_for_each(struct ar_cm_event, event, &listener->overflow, node) {
        if (!listener->backlog_room)
            return;
        ar_list_remove(&event->node);
        listener->overflow_count--;
        if (event->new_id->ib_id->machine.state == AR_CM_REQ_RECEIVED) {
            listener->backlog_room--;
            ar_cm_event_channel_push(listener->channel, event);
        } else {
            ar_cm_id_destroy(event->new_id);
            free(event);
        }
    }
}

void ar_cm_request_taken(const struct ar_cm_event *event)
{
    ar_cm_id_move(event->new_id, event->id->channel);
    event->id->backlog_room++;
    fill_backlog(event->id);
}

/* A request, with what has been worked out about it. */
struct arrival {
    const struct ar_host *host;
    const struct ar_cm_path *path;
    const struct ar_cm_message *request;
    struct ar_cm_address source;
    struct ar_cm_address destination;
    struct ar_cm_route route;
};

static void choose_route(struct arrival *arrival)
{
    const struct ar_cm_message *request = arrival->request;
    struct ar_address *address = &arrival->route.address;

    ar_cm_route_from(arrival->path->device, &arrival->path->address.sgid, &arrival->route);
    address->dgid = arrival->path->address.dgid;
    address->link = arrival->path->address.link;
    if (request->type != AR_CM_REQ)
        return;
    address->flow_label = request->flow_label;
    address->traffic_class = (uint8_t)request->traffic_class;
    address->sl = (uint8_t)request->sl;
    if (request->mtu > arrival->route.mtu && ar_cm_on_wire(address))
        ar_cm_route_widen(&arrival->route, arrival->path->address.return_mtu);
    if (request->mtu >= IBV_MTU_256 && request->mtu < arrival->route.mtu)
        arrival->route.mtu = request->mtu;
}

/*
 * The IP header must match the packet, or a sender could pose as another host, or reach a
 * listener that is bound to another address.
 */
static bool header_matches_packet(const struct arrival *arrival)
{
    const union ibv_gid from = ar_cm_gid_for(arrival->host, &arrival->source.gid);
    const union ibv_gid to = ar_cm_gid_for(arrival->host, &arrival->destination.gid);

    return ar_gid_equal(&from, &arrival->path->address.dgid) &&
           ar_gid_equal(&to, &arrival->path->address.sgid);
}

#define REFUSE(reason, why, ...)                                  \
    ar_refuse(reason, "rdma_cm: refused a request from %s: " why, \
              ar_cm_address_text(&arrival->source).text, ##__VA_ARGS__)

/* Returns 0, or an explained reason to reject. */
static enum ar_cm_reject_reason validate(const struct arrival *arrival,
                                         const struct ar_cm_id *listener)
{
    const struct ar_cm_message *request = arrival->request;
    const enum ibv_qp_type qp_type = ar_cm_requested_qp_type(request);

    if (!header_matches_packet(arrival))
        return REFUSE(AR_CM_REJECT_GID, "its header names other addresses than its packet");
    if (arrival->source.family == AF_IB && listener->source.family != AF_IB)
        return REFUSE(AR_CM_REJECT_BY_PROGRAM, "it has no IP header, and the listener's is IP");
    if (!qp_type)
        return REFUSE(AR_CM_REJECT_TRANSPORT, "it asks for an unknown transport");
    if (listener->qp_type && listener->qp_type != qp_type)
        return REFUSE(AR_CM_REJECT_BY_PROGRAM, "it is for another type of QP than the listener");
    if (request->type == AR_CM_REQ && ar_cm_on_wire(&arrival->path->address) &&
        request->mtu != arrival->route.mtu)
        return REFUSE(AR_CM_REJECT_MTU, "its MTU is %u, and the way back has %u",
                      ar_mtu_bytes(request->mtu), ar_mtu_bytes(arrival->route.mtu));
    return 0;
}

/* False if there is no room. */
static bool admit(const struct arrival *arrival, struct ar_cm_id *listener)
{
    struct ar_cm_path path = {.device = arrival->route.device,
                              .address = arrival->route.address,
                              .process = arrival->path->process};
    struct ar_cm_event *event = ar_cm_event_create(listener, AR_CM_EVENT_CONNECT_REQUEST, 0);
    struct ar_cm_id *id = event ? ar_cm_id_create(listener->cma, listener->space,
                                                  ar_cm_requested_qp_type(arrival->request))
                                : NULL;

    ar_cm_path_locate(&path);
    if (!id || !(id->ib_id = ar_ib_cm_create_id(id->cma->ib_cm, &path, id))) {
        if (id)
            ar_cm_id_destroy(id);
        free(event);
        return false;
    }
    id->state = AR_CM_ID_CONNECTING;
    id->source = arrival->destination;
    id->destination = arrival->source;
    id->route = arrival->route;
    if (listener->source.family == AF_IB)
        id->source.family = id->destination.family = AF_IB;
    if (ar_gid_is_link_local(&id->source.gid))
        id->source.scope = id->destination.scope = id->route.address.ifindex;
    ar_ib_cm_admit(id->ib_id, arrival->request);

    event->new_id = id;
    event->response.id = ar_cm_id_handle(id);
    ar_cm_event_describe(event, arrival->request,
                         id->source.family == AF_IB ? 0 : AR_CM_IP_HEADER_BYTES);
    ar_list_append(&listener->overflow, &event->node);
    listener->overflow_count++;
    fill_backlog(listener);
    return true;
}

void ar_cm_request_arrived(void *context, const struct ar_cm_path *way_in,
                           const struct ar_cm_message *request)
{
    const struct ar_cma *cma = context;
    struct ar_cm_path own_path = *way_in;
    const struct ar_cm_path *path = &own_path;
    struct arrival arrival = {
        .host = cma->agent->host,
        .path = path,
        .request = request,
        .source.gid = path->address.dgid,
        .destination.gid = path->address.sgid,
    };
    struct ar_cm_claim *claim = NULL;
    uint32_t owner = AR_CM_NOBODY;

    if (ar_cm_request_addresses(request, &arrival.source, &arrival.destination))
        owner = ar_cm_port_listener(&cma->agent->ports, &arrival.destination, &claim);
    if (!claim) {
        if (!ar_cm_agent_forward(cma->agent, path, request, owner))
            ar_ib_cm_refuse(cma->ib_cm, path, request, AR_CM_REJECT_NO_LISTENER);
        return;
    }

    struct ar_cm_id *listener = ar_container_of(claim, struct ar_cm_id, claim);
    /* Another device may share the address of a listener that is bound. */
    if (path->device && listener->route.device)
        own_path.device = listener->route.device;
    if (ar_cm_path_is_dead(path))
        return;
    /* Linux lets other hosts reach a listener on loopback, which its author hardly means. */
    if (!path->device || (ar_gid_is_loopback(&listener->source.gid) &&
                          !ar_port_is_this_host(path->device, &path->address.dgid))) {
        ar_ib_cm_refuse(cma->ib_cm, path, request, AR_CM_REJECT_NO_LISTENER);
        return;
    }
    if (ar_cm_on_wire(&path->address) && listener->overflow_count >= MAX_WIRE_OVERFLOW)
        return;
    const struct ar_cm_fault fault = ar_cm_agent_fault(cma->agent, path, true);
    if (fault.silence_ns)
        return;
    choose_route(&arrival);
    const enum ar_cm_reject_reason reason =
        fault.rejected ? AR_CM_REJECT_BY_PROGRAM : validate(&arrival, listener);
    if (reason || !admit(&arrival, listener))
        ar_ib_cm_refuse(cma->ib_cm, path, request, reason ? reason : AR_CM_REJECT_NO_RESOURCES);
}
