#include "cm/id/id.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/random.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "cm/id/event_channel.h"
#include "core/device/port.h"

/*
 * The lowest free one, as the kernel gives, or 0. librdmacm indexes ids by handle, in a table that
 * never shrinks and that ends at 65,535.
 */
static uint32_t free_handle(struct ar_cma *cma)
{
    for (uint32_t word = cma->full_handle_words; word < ar_countof(cma->handles_in_use);
         cma->full_handle_words = ++word)
        if (cma->handles_in_use[word] != UINT64_MAX)
            return word * 64 + (uint32_t)__builtin_ctzll(~cma->handles_in_use[word]) + 1;
    return 0;
}

static void toggle_handle(struct ar_cma *cma, uint32_t handle)
{
    cma->handles_in_use[(handle - 1) / 64] ^= UINT64_C(1) << (handle - 1) % 64;
    cma->full_handle_words = (uint32_t)ar_min(cma->full_handle_words, (handle - 1) / 64);
}

struct ar_cm_id *ar_cm_id_create(struct ar_cma *cma, uint16_t space, enum ibv_qp_type qp_type)
{
    const uint32_t handle = free_handle(cma);
    struct ar_cm_id *id = handle ? calloc(1, sizeof(*id)) : NULL;

    if (!handle)
        errno = ar_refuse(ENOMEM, "rdma_cm: a process can have at most %d ids: destroy some",
                          AR_CM_MAX_IDS);
    else if (!id)
        errno = ar_refuse_for(ENOMEM, "rdma_cm: cannot create an id");
    if (!id)
        return NULL;
    toggle_handle(cma, handle);
    id->cma = cma;
    id->space = space;
    id->qp_type = qp_type;
    ar_list_init(&id->node);
    ar_list_init(&id->events);
    ar_list_init(&id->groups);
    ar_list_init(&id->overflow);
    ar_cm_table_add(&cma->ids, &id->by_handle, handle);
    return id;
}

struct ar_cm_id *ar_cm_id_find(const struct ar_cm_event_channel *channel, uint32_t handle)
{
    if (!channel)
        return NULL;
    ar_cm_table_for_each(struct ar_cm_id, id, &channel->cma->ids, handle, by_handle)
        if (id->channel == channel)
            return id;
    return NULL;
}

void ar_cm_id_move(struct ar_cm_id *id, struct ar_cm_event_channel *channel)
{
    struct ar_list events = AR_LIST_INIT(events);

    if (id->channel)
        ar_cm_event_channel_withdraw(id->channel, id, NULL, &events);
    id->channel = channel;
    ar_list_remove(&id->node);
    ar_list_append(&channel->ids, &id->node);
    ar_list_for_each(struct ar_cm_event, event, &events, node)
        ar_cm_event_channel_push(channel, event);
}

void ar_cm_group_leave(struct ar_cm_group *group)
{
    struct ar_list events = AR_LIST_INIT(events);

    ar_cm_event_channel_withdraw(group->id->channel, group->id, group, &events);
    ar_list_for_each(struct ar_cm_event, event, &events, node)
        free(event);
    ar_cm_table_remove(&group->by_handle);
    ar_list_remove(&group->node);
    free(group);
}

static void release_port(struct ar_cm_id *id)
{
    const bool listens = id->state == AR_CM_ID_LISTENING && id->claim.entry.link;

    if (listens)
        ar_ib_cm_lose_listener(id->cma->ib_cm);
    ar_cm_claim_release(&id->cma->agent->ports, &id->claim);
    if (listens)
        ar_cm_agent_listen(id->cma->agent, id->source.port, false);
}

/* As ucma_destroy_private_ctx(): a listener takes along the requests that were not yet reported. */
void ar_cm_id_destroy(struct ar_cm_id *id)
{
    struct ar_list events = AR_LIST_INIT(events);

    /* The port goes first: a peer that learns of our end may bind it at once. */
    release_port(id);
    ar_list_for_each(struct ar_cm_group, group, &id->groups, node)
        ar_cm_group_leave(group);
    if (id->channel)
        ar_cm_event_channel_withdraw(id->channel, id, NULL, &events);
    ar_list_splice(&events, &id->overflow);
    ar_list_for_each(struct ar_cm_event, event, &events, node) {
        if (event->new_id)
            ar_cm_id_destroy(event->new_id);
        free(event);
    }
    if (id->ib_id)
        ar_ib_cm_abandon(id->ib_id);
    toggle_handle(id->cma, ar_cm_id_handle(id));
    ar_cm_table_remove(&id->by_handle);
    ar_list_remove(&id->node);
    free(id);
}

/* As ucma_close(). */
static void close_channel(struct ar_cm_event_channel *channel, unsigned int first,
                          unsigned int last)
{
    if ((unsigned int)channel->fd < first || (unsigned int)channel->fd > last ||
        (!ar_list_empty(&channel->ids) && ar_cm_event_channel_avoid(channel, first, last)))
        return;
    ar_list_for_each(struct ar_cm_id, id, &channel->ids, node)
        ar_cm_id_destroy(id);
    ar_cm_event_channel_destroy(channel);
}

void ar_cma_close(struct ar_cma *cma, unsigned int first, unsigned int last)
{
    if (first != last) {
        ar_list_for_each(struct ar_cm_event_channel, channel, &cma->channels, node)
            close_channel(channel, first, last);
        return;
    }

    struct ar_cm_event_channel *channel =
        ar_cm_event_channel_find(cma, ar_cm_channel_key((int)first));
    if (channel)
        close_channel(channel, first, last);
}

static int raise_event(struct ar_cm_id *id, enum ar_cm_event_type type, int status)
{
    struct ar_cm_event *event = ar_cm_event_create(id, type, status);

    if (!event)
        return ENOMEM;
    ar_cm_event_channel_push(id->channel, event);
    return 0;
}

void ar_cma_lose_host(struct ar_cma *cma)
{
    ar_list_for_each(struct ar_cm_event_channel, channel, &cma->channels, node)
        ar_list_for_each(struct ar_cm_id, id, &channel->ids, node)
            if (id->state == AR_CM_ID_LISTENING)
                raise_event(id, AR_CM_EVENT_DEVICE_REMOVAL, 0);
}

/* As cma_process_remove(). A listener on the wildcard has no device, and goes on with the others.
 */
void ar_cma_remove_device(struct ar_cma *cma, const struct ar_device *device)
{
    ar_list_for_each(struct ar_cm_event_channel, channel, &cma->channels, node) {
        ar_list_for_each(struct ar_cm_id, id, &channel->ids, node) {
            if (id->route.device != device)
                continue;
            /* A proxy would keep the progress thread waiting, so there it goes with the id. */
            if (cma->agent->host->ops->find_claim)
                release_port(id);
            if (id->uid)
                raise_event(id, AR_CM_EVENT_DEVICE_REMOVAL, 0);
        }
    }
}

int ar_cm_id_refuse(const struct ar_cm_id *id, const char *call)
{
    static const char *const id_states[] = {
        [AR_CM_ID_IDLE] = "is not bound",
        [AR_CM_ID_BOUND] = "is bound, with no destination",
        [AR_CM_ID_LISTENING] = "listens",
        [AR_CM_ID_ADDRESS_RESOLVED] = "has a destination, but no route",
        [AR_CM_ID_ROUTE_RESOLVED] = "has a route, but no connection",
    };
    static const char *const connection_states[] = {
        [AR_CM_CLOSED] = "has had its connection or request ended",
        [AR_CM_REQ_SENT] = "waits for the answer to its request",
        [AR_CM_REQ_RECEIVED] = "has a request to answer",
        [AR_CM_REP_SENT] = "has accepted a request",
        [AR_CM_REP_RECEIVED] = "has had its request accepted",
        [AR_CM_ESTABLISHED] = "is connected",
        [AR_CM_DREQ_SENT] = "is disconnecting",
        [AR_CM_DREQ_RECEIVED] = "was disconnected by its peer",
        [AR_CM_TIME_WAIT] = "is disconnected",
        [AR_CM_ANSWERED] = "has answered or withdrawn its request",
    };

    return ar_refuse(EINVAL, "%s: not possible for an id that %s", call,
                     id->ib_id ? connection_states[id->ib_id->machine.state]
                               : id_states[id->state]);
}

/* Whether a wildcard takes both IP versions. IPv6 follows the host's sockets by default. */
static bool is_dual(const struct ar_cm_id *id)
{
    char v6_only = '0';

    if (id->options.one_family_set)
        return !id->options.one_family;
    if (id->source.family != AF_INET6)
        return id->source.family == AF_IB;
    ar_sys_read_file("/proc/sys/net/ipv6/bindv6only", &v6_only, 1);
    return v6_only == '0';
}

/*
 * As cma_any_addr(): a bind to loopback gives no device, and takes the port on every address. The
 * address that stands for a device is not meant so.
 */
static bool is_wildcard(const union ibv_gid *gid)
{
    return ar_cm_gid_is_any(gid) || (ar_gid_is_loopback(gid) && !ar_gid_is_of_device(gid));
}

int ar_cm_id_claim_port(struct ar_cm_id *id, enum ar_cm_use use)
{
    struct ar_cm_binding binding = {id->source, id->destination, use, false};

    if (is_wildcard(&id->source.gid)) {
        binding.address.gid = (union ibv_gid){0};
        binding.dual = is_dual(id);
    }

    const int error = ar_cm_port_claim(&id->cma->agent->ports, &id->claim, &binding);
    id->source.port = binding.address.port;
    if (error != EADDRINUSE && error != EADDRNOTAVAIL)
        return error;
    if (!id->source.port)
        return ar_refuse(error, "rdma_cm: every ephemeral port of this host is in use; widen "
                                "net.ipv4.ip_local_port_range, or destroy ids that are done");
    /* Not worth a message: programs try one port after another. */
    return ar_decline(error, "rdma_cm: %s is in use", ar_cm_address_text(&id->source).text);
}

/* rdma_cm, unlike a socket, does not take ::ffff:a.b.c.d for an IPv4 address. */
static bool is_mapped(const struct ar_cm_address *address)
{
    return address->family == AF_INET6 && ar_gid_is_ipv4(&address->gid);
}

static int check_source(const struct ar_cm_id *id, const struct ar_cm_address *address)
{
    const struct ar_host *host = id->cma->agent->host;

    if (address->family == AF_INET6 && ar_gid_is_link_local(&address->gid) && !address->scope)
        return ar_refuse(EINVAL, "rdma_bind_addr: the link-local address %s needs a scope id",
                         ar_cm_address_text(address).text);
    if (!is_mapped(address) &&
        (is_wildcard(&address->gid) || ar_cm_find_device(host, &address->gid)))
        return 0;
    if (is_mapped(address) || !ar_port_is_this_host(host->devices[0], &address->gid))
        return ar_refuse(EADDRNOTAVAIL, "rdma_bind_addr: %s is not an address of this host",
                         ar_cm_address_text(address).text);
    /* Not worth a message: programs try each interface to find those with a device. */
    return ar_decline(ENODEV, "rdma_bind_addr: no device has the address %s",
                      ar_cm_address_text(address).text);
}

static enum ar_cm_use usual_use(const struct ar_cm_id *id)
{
    return id->options.reuse_address ? AR_CM_USE_SHARED : AR_CM_USE_EXCLUSIVE;
}

static int take_source(struct ar_cm_id *id, const struct ar_cm_address *address, enum ar_cm_use use)
{
    id->source = *address;

    const int error = ar_cm_id_claim_port(id, use);
    if (error)
        id->source = id->destination = (struct ar_cm_address){0};
    return error;
}

int ar_cm_id_bind(struct ar_cm_id *id, const struct ar_cm_address *address)
{
    if (id->state != AR_CM_ID_IDLE)
        return ar_cm_id_refuse(id, "rdma_bind_addr");

    const int error = check_source(id, address) ?: take_source(id, address, usual_use(id));
    if (error)
        return error;
    id->state = AR_CM_ID_BOUND;
    struct ar_device *device =
        is_wildcard(&address->gid) ? NULL : ar_cm_find_device(id->cma->agent->host, &address->gid);
    if (device)
        ar_cm_route_from(device, &address->gid, &id->route);
    return 0;
}

static int find_route(const struct ar_cm_id *id, struct ar_cm_address *from,
                      struct ar_cm_address *to, struct ar_cm_route *route)
{
    if (from->family != to->family)
        return ar_refuse(EINVAL, "rdma_resolve_addr: the two addresses are of different families");
    if (is_mapped(to))
        return ar_refuse(ENETUNREACH,
                         "rdma_resolve_addr: %s is an IPv4 address, which needs AF_INET",
                         ar_cm_address_text(to).text);
    return ar_cm_route_find(id->cma->agent->host, from, to, route);
}

/* An id takes its port only for the address that it sends from. */
static int settle_source(struct ar_cm_id *id, const struct ar_cm_address *from)
{
    const bool shares_port = id->destination.port && !id->options.reuse_address;

    if (id->state == AR_CM_ID_IDLE)
        return take_source(id, from, shares_port ? AR_CM_USE_OUTGOING : usual_use(id));

    const bool narrows = is_wildcard(&id->source.gid) && !is_wildcard(&from->gid);
    id->source = *from;
    if (narrows)
        ar_cm_id_claim_port(id, usual_use(id));
    return 0;
}

int ar_cm_id_resolve_address(struct ar_cm_id *id, const struct ar_cm_address *source,
                             const struct ar_cm_address *destination)
{
    const struct ar_cm_address wildcard = {.family = destination->family, .space = id->space};
    int error =
        id->state == AR_CM_ID_IDLE && source && source->port ? ar_cm_id_bind(id, source) : 0;
    if (error)
        return error;

    /* An ephemeral port is chosen later, when both addresses are known. */
    const bool is_bound = id->state == AR_CM_ID_BOUND;
    const struct ar_cm_address given = is_bound ? id->source : source ? *source : wildcard;
    struct ar_cm_address from = given;
    struct ar_cm_address to = *destination;
    struct ar_cm_route route = id->route;

    if (!is_bound && id->state != AR_CM_ID_IDLE)
        return ar_cm_id_refuse(id, "rdma_resolve_addr");
    if (!is_bound && (error = check_source(id, &given)))
        return error;
    /* As on Linux, the id stays bound, and only the lack of a device is reported by an event. */
    if ((error = find_route(id, &from, &to, &route)))
        return (is_bound ? 0 : ar_cm_id_bind(id, &given))
                   ?: error == ENODEV ? raise_event(id, AR_CM_EVENT_ADDR_ERROR, -error)
                                      : error;
    id->destination = to;
    if ((error = settle_source(id, &from)))
        return error;
    id->route = route;
    id->state = AR_CM_ID_ADDRESS_RESOLVED;
    return raise_event(id, AR_CM_EVENT_ADDR_RESOLVED, 0);
}

int ar_cm_id_resolve_route(struct ar_cm_id *id)
{
    if (id->state != AR_CM_ID_ADDRESS_RESOLVED)
        return ar_cm_id_refuse(id, "rdma_resolve_route");
    /* As cma_get_roce_udp_flow_label(). */
    id->route.address.flow_label =
        (id->source.port * 31U + id->destination.port) & AR_FLOW_LABEL_MASK;
    id->route.address.traffic_class = id->options.type_of_service;
    id->state = AR_CM_ID_ROUTE_RESOLVED;
    return raise_event(id, AR_CM_EVENT_ROUTE_RESOLVED, 0);
}

/* On InfiniBand, joining the zero address asks the subnet for a new group. */
static union ibv_gid new_group(void)
{
    union ibv_gid gid = {.raw = {0xff, 0x12, 0xa0, 0x1b}};

    gid.global.interface_id = ar_random();
    return gid;
}

int ar_cm_group_join(struct ar_cm_id *id, const struct ar_cm_address *address, uint64_t uid,
                     uint32_t *handle)
{
    struct ar_cma *cma = id->cma;
    struct ar_cm_route route = id->route;

    if (id->state != AR_CM_ID_BOUND && id->state != AR_CM_ID_ADDRESS_RESOLVED)
        return ar_cm_id_refuse(id, "rdma_join_multicast");
    if (!id->route.device || id->qp_type != IBV_QPT_UD)
        return ar_refuse(EINVAL, "rdma_join_multicast: needs a UD id with a device, which a "
                                 "wildcard or loopback address does not give");
    route.address.dgid =
        ar_cm_gid_is_any(&address->gid) && ar_device_is_infiniband(id->route.device) ? new_group()
                                                                                     : address->gid;
    route.address.traffic_class = id->options.type_of_service;
    if (!ar_gid_is_multicast(&route.address.dgid))
        return ar_refuse(EINVAL, "rdma_join_multicast: %s is not a multicast address",
                         ar_gid_text(&address->gid).text);

    struct ar_cm_group *group = calloc(1, sizeof(*group));
    struct ar_cm_event *event =
        group ? ar_cm_event_create(id, AR_CM_EVENT_MULTICAST_JOIN, 0) : NULL;
    if (!event) {
        free(group);
        return ar_refuse_for(ENOMEM, "rdma_join_multicast");
    }
    do
        *handle = cma->last_group_handle = cma->last_group_handle % INT32_MAX + 1;
    while (ar_cm_table_find(&cma->groups, *handle));
    group->id = id;
    group->uid = uid;
    ar_list_append(&id->groups, &group->node);
    ar_cm_table_add(&cma->groups, &group->by_handle, *handle);

    event->group = group;
    event->response.uid = uid;
    event->response.id = *handle;
    event->response.param.ud.qp_num = AR_MULTICAST_QPN;
    event->response.param.ud.qkey = AR_CM_QKEY;
    ar_cm_route_describe(&route, &event->response.param.ud.ah_attr);
    ar_cm_event_channel_push(id->channel, event);
    return 0;
}

struct ar_cm_group *ar_cm_group_find(const struct ar_cm_event_channel *channel, uint32_t handle)
{
    ar_cm_table_for_each(struct ar_cm_group, group, &channel->cma->groups, handle, by_handle)
        if (group->id->channel == channel)
            return group;
    return NULL;
}
