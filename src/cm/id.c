/* An id's life up to its connection: creation, binding, resolution and destruction. */
#include "cm/id.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"

static struct ar_cm_table by_handle;
/* Bit N is for handle N + 1. A forked child keeps the bits, as its librdmacm keeps the ids. */
static uint64_t handles_in_use[AR_CM_MAX_IDS / 64];

/*
 * The lowest free one, as the kernel gives, or 0. librdmacm indexes ids by handle, in a table that
 * never shrinks and that ends at 65,535.
 */
static uint32_t take_handle(void)
{
    for (uint32_t word = 0; word < ar_countof(handles_in_use); word++) {
        if (handles_in_use[word] != UINT64_MAX) {
            const uint32_t bit = (uint32_t)__builtin_ctzll(~handles_in_use[word]);

            handles_in_use[word] |= UINT64_C(1) << bit;
            return word * 64 + bit + 1;
        }
    }
    return 0;
}

static void release_handle(uint32_t handle)
{
    handles_in_use[(handle - 1) / 64] &= ~(UINT64_C(1) << (handle - 1) % 64);
}

struct ar_cm_id *ar_cm_id_create(uint16_t space, enum ibv_qp_type qp_type)
{
    const uint32_t handle = take_handle();

    if (!handle) {
        errno = ar_refuse(ENOMEM, "rdma_cm: a process can have at most %d ids", AR_CM_MAX_IDS);
        return NULL;
    }
    struct ar_cm_id *id = calloc(1, sizeof(*id));
    if (!id) {
        release_handle(handle);
        return NULL;
    }
    id->space = space;
    id->qp_type = qp_type;
    ar_list_init(&id->node);
    ar_list_init(&id->groups);
    ar_list_init(&id->overflow);
    ar_cm_table_add(&by_handle, &id->by_handle, handle);
    return id;
}

struct ar_cm_id *ar_cm_id_find(const struct ar_cm_channel *channel, uint32_t handle)
{
    struct ar_cm_entry *entry = ar_cm_table_find(&by_handle, handle);
    struct ar_cm_id *id = entry ? ar_container_of(entry, struct ar_cm_id, by_handle) : NULL;

    return id && id->channel == channel ? id : NULL;
}

void ar_cm_id_move(struct ar_cm_id *id, struct ar_cm_channel *channel)
{
    struct ar_list events = AR_LIST_INIT(events);

    if (id->channel)
        ar_cm_channel_withdraw(id->channel, id, NULL, &events);
    id->channel = channel;
    ar_list_remove(&id->node);
    ar_list_append(&channel->ids, &id->node);
    ar_list_for_each(struct ar_cm_event, event, &events, node)
        ar_cm_channel_push(channel, event);
}

void ar_cm_id_destroy(struct ar_cm_id *id)
{
    struct ar_list events = AR_LIST_INIT(events);

    /* The port goes first: a peer that learns of our end may bind it at once. */
    ar_cm_claim_release(&id->claim);
    ar_list_for_each(struct ar_cm_group, group, &id->groups, node)
        ar_cm_group_leave(group);
    if (id->channel)
        ar_cm_channel_withdraw(id->channel, id, NULL, &events);
    ar_list_splice(&events, &id->overflow);
    ar_cm_events_discard(&events);
    if (id->session)
        ar_cm_session_abandon(id->session);
    release_handle(ar_cm_id_handle(id));
    ar_cm_table_remove(&id->by_handle);
    ar_list_remove(&id->node);
    free(id);
}

void ar_cm_ids_forget(void)
{
    memset(&by_handle, 0, sizeof(by_handle));
}

struct ar_cm_event *ar_cm_event_create(struct ar_cm_id *id, enum ar_cm_event_type type, int status)
{
    struct ar_cm_event *event = calloc(1, sizeof(*event));

    if (!event) {
        ar_explain("rdma_cm: no memory for an event");
        return NULL;
    }
    event->id = id;
    event->response.uid = id->uid;
    event->response.id = ar_cm_id_handle(id);
    event->response.event = type;
    event->response.status = (uint32_t)status;
    return event;
}

void ar_cm_events_discard(struct ar_list *events)
{
    ar_list_for_each(struct ar_cm_event, event, events, node) {
        if (event->new_id)
            ar_cm_id_destroy(event->new_id);
        free(event);
    }
    ar_list_init(events);
}

static int raise_event(struct ar_cm_id *id, enum ar_cm_event_type type, int status)
{
    struct ar_cm_event *event = ar_cm_event_create(id, type, status);

    if (!event)
        return ENOMEM;
    ar_cm_channel_push(id->channel, event);
    return 0;
}

void ar_cm_listeners_lose_device(void)
{
    for (size_t i = 0; i < ar_countof(by_handle.buckets); i++) {
        for (struct ar_cm_entry *entry = by_handle.buckets[i]; entry; entry = entry->next) {
            struct ar_cm_id *id = ar_container_of(entry, struct ar_cm_id, by_handle);

            if (id->state == AR_CM_ID_LISTENING)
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
                     id->session ? connection_states[id->session->connection.state]
                                 : id_states[id->state]);
}

static bool ipv6_sockets_are_dual(void)
{
    const int fd = ar_sys_open("/proc/sys/net/ipv6/bindv6only", O_RDONLY);
    char setting = '0';

    if (fd >= 0)
        ar_sys_read(fd, &setting, 1);
    ar_sys_close(fd);
    return setting == '0';
}

/* Whether a wildcard address takes both IP versions. */
static bool is_dual(const struct ar_cm_id *id)
{
    if (id->options.one_family_set)
        return !id->options.one_family;
    return id->source.family == AF_IB || (id->source.family == AF_INET6 && ipv6_sockets_are_dual());
}

int ar_cm_id_claim_port(struct ar_cm_id *id, enum ar_cm_use use)
{
    const bool dual = ar_cm_gid_is_any(&id->source.gid) && is_dual(id);
    int error = ar_cm_port_claim(&id->claim, &id->source, dual, use);

    if (error == EADDRINUSE || error == EADDRNOTAVAIL) {
        ar_cm_channels_reap();
        error = ar_cm_port_claim(&id->claim, &id->source, dual, use);
    }
    if (error != EADDRINUSE && error != EADDRNOTAVAIL)
        return error;
    if (!id->source.port)
        return ar_refuse(error, "rdma_cm: every ephemeral port of this host is in use");
    /* Programs walk through ports until one is free. */
    return ar_decline(error, "rdma_cm: %s is in use", ar_cm_address_text(&id->source).text);
}

int ar_cm_id_bind(struct ar_cm_id *id, const struct ar_cm_address *address)
{
    const bool wildcard = ar_cm_gid_is_any(&address->gid);

    if (id->state != AR_CM_ID_IDLE)
        return ar_cm_id_refuse(id, "rdma_bind_addr");
    if (!wildcard && !ar_cm_address_is_local(&address->gid))
        return ar_refuse(EADDRNOTAVAIL, "rdma_bind_addr: %s is not an address of this host",
                         ar_cm_address_text(address).text);
    id->source = *address;
    const int error =
        ar_cm_id_claim_port(id, id->options.reuse_address ? AR_CM_USE_SHARED : AR_CM_USE_EXCLUSIVE);
    if (error) {
        id->source = (struct ar_cm_address){0};
        return error;
    }
    id->state = AR_CM_ID_BOUND;
    id->has_device = !wildcard;
    if (id->has_device)
        ar_cm_route_from(&address->gid, &id->route);
    return 0;
}

int ar_cm_id_resolve_address(struct ar_cm_id *id, const struct ar_cm_address *source,
                             const struct ar_cm_address *destination)
{
    const struct ar_cm_address wildcard = {.family = destination->family, .space = id->space};
    struct ar_cm_address to = *destination;
    struct ar_cm_route route;
    int error;

    if (id->state == AR_CM_ID_IDLE && (error = ar_cm_id_bind(id, source ? source : &wildcard)))
        return error;
    if (id->state != AR_CM_ID_BOUND)
        return ar_cm_id_refuse(id, "rdma_resolve_addr");
    if (id->source.family != destination->family)
        return ar_refuse(EINVAL, "rdma_resolve_addr: the two addresses are of different families");

    struct ar_cm_address from = id->source;
    if ((error = ar_cm_route_find(&from, &to, &route)))
        return raise_event(id, AR_CM_EVENT_ADDR_ERROR, -error);
    id->source = from;
    id->destination = to;
    id->route = route;
    id->has_device = true;
    id->state = AR_CM_ID_ADDRESS_RESOLVED;
    return raise_event(id, AR_CM_EVENT_ADDR_RESOLVED, 0);
}

int ar_cm_id_resolve_route(struct ar_cm_id *id)
{
    if (id->state != AR_CM_ID_ADDRESS_RESOLVED)
        return ar_cm_id_refuse(id, "rdma_resolve_route");
    id->route.address.traffic_class = id->options.type_of_service;
    id->state = AR_CM_ID_ROUTE_RESOLVED;
    return raise_event(id, AR_CM_EVENT_ROUTE_RESOLVED, 0);
}
