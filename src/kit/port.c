/* The port handle: finds a port, caches its attributes and GIDs, and follows its events. */
#include "kit/port.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/qp_steps.h"
#include "kit/arena.h"
#include "kit/fork.h"

struct anyrdma_port {
    struct anyrdma_port_options options;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_device_attr limits;
    uint8_t number;
    bool reads_events;
    uint32_t generation;

    pthread_mutex_t lock; /* guards the rest */
    bool stale;           /* an event came, and no refresh has succeeded since */
    bool grh_required;
    struct anyrdma_port_info info;
    struct ibv_gid_entry *gids; /* the candidates */
    size_t gid_count;
};

static const char *device_name(const struct anyrdma_port *port)
{
    return port->context->device->name;
}

static bool is_ipv4(const union ibv_gid *gid)
{
    return !memcmp(gid->raw, (const uint8_t[12]){[10] = 0xff, 0xff}, 12);
}

static bool gid_is_address(const union ibv_gid *gid, const struct sockaddr_storage *address)
{
    if (address->ss_family == AF_INET6)
        return !memcmp(gid->raw, &((const struct sockaddr_in6 *)address)->sin6_addr, 16);
    return is_ipv4(gid) &&
           !memcmp(&gid->raw[12], &((const struct sockaddr_in *)address)->sin_addr, 4);
}

/* Higher for an address that more peers can reach. */
static unsigned int scope_rank(const union ibv_gid *gid)
{
    if (is_ipv4(gid)) {
        if (gid->raw[12] == IN_LOOPBACKNET)
            return 1;
        return gid->raw[12] == 169 && gid->raw[13] == 254 ? 3 : 5; /* link-local, or global */
    }
    if (!memcmp(gid->raw, &in6addr_loopback, sizeof(*gid)))
        return 0;
    return gid->raw[0] == 0xfe && (gid->raw[1] & 0xc0) == 0x80 ? 2 : 4; /* fe80::/10 */
}

static unsigned int gid_score(const struct ibv_gid_entry *entry,
                              const struct sockaddr_storage *local, const union ibv_gid *peer_gid)
{
    if (entry->gid_type == IBV_GID_TYPE_IB)
        return 0;
    return (peer_gid && is_ipv4(peer_gid) == is_ipv4(&entry->gid) ? 32 : 0) +
           (entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? 16 : 0) +
           (local && gid_is_address(&entry->gid, local) ? 8 : 0) + scope_rank(&entry->gid);
}

static void choose_gid(const struct anyrdma_port *port, const struct sockaddr_storage *local,
                       const union ibv_gid *peer_gid, struct anyrdma_port_info *info)
{
    const struct ibv_gid_entry *best = port->gids;

    for (size_t i = 1; i < port->gid_count; i++) {
        if (gid_score(&port->gids[i], local, peer_gid) > gid_score(best, local, peer_gid))
            best = &port->gids[i];
    }
    info->gid = port->gid_count ? best->gid : (union ibv_gid){0};
    info->gid_index = port->gid_count ? best->gid_index : 0;
}

static bool is_candidate(const struct anyrdma_port *port, const struct ibv_gid_entry *entry)
{
    /* An address vector has one byte for the index. */
    if (entry->port_num != port->number || entry->gid_index > UINT8_MAX)
        return false;
    return !(port->options.flags & ANYRDMA_PORT_USE_GID_INDEX) ||
           entry->gid_index == port->options.gid_index;
}

static int read_gids(struct anyrdma_port *port, size_t table_length)
{
    const size_t capacity = ar_max(table_length, 1) * port->limits.phys_port_cnt;
    struct ibv_gid_entry *gids = calloc(capacity, sizeof(*gids));

    if (!gids)
        return ar_fail(ENOMEM, "no memory for a GID table");

    const ssize_t count = ibv_query_gid_table(port->context, gids, capacity, 0);

    if (count < 0) {
        free(gids);
        return ar_fail_system((int)-count, "cannot read the GIDs of %s", device_name(port));
    }
    free(port->gids);
    port->gids = gids;
    port->gid_count = 0;
    for (ssize_t i = 0; i < count; i++) {
        if (is_candidate(port, &gids[i]))
            gids[port->gid_count++] = gids[i];
    }
    return 0;
}

static int refresh(struct anyrdma_port *port)
{
    struct ibv_port_attr attributes;
    int status = ibv_query_port(port->context, port->number, &attributes);

    if (status)
        return ar_fail_system(status, "cannot query port %u of %s", port->number,
                              device_name(port));
    status = read_gids(port, (size_t)attributes.gid_tbl_len);
    if (status)
        return status;
    port->info.port_number = port->number;
    port->info.state = attributes.state;
    port->info.mtu = attributes.active_mtu;
    port->info.link_layer = attributes.link_layer ?: IBV_LINK_LAYER_INFINIBAND;
    port->info.lid = attributes.lid;
    port->info.max_message_size = attributes.max_msg_sz;
    port->grh_required = attributes.flags & IBV_QPF_GRH_REQUIRED;
    choose_gid(port, NULL, NULL, &port->info);
    port->stale = false;
    return 0;
}

static int check_usable(const struct anyrdma_port *port)
{
    if (port->info.state != IBV_PORT_ACTIVE)
        return ar_fail(ENETDOWN, "port %u of %s is %s, not ACTIVE", port->number, device_name(port),
                       ibv_port_state_str((enum ibv_port_state)port->info.state));
    if (port->gid_count)
        return 0;
    if (port->options.flags & ANYRDMA_PORT_USE_GID_INDEX)
        return ar_fail(EADDRNOTAVAIL, "port %u of %s has no GID at index %u", port->number,
                       device_name(port), port->options.gid_index);
    return ar_fail(EADDRNOTAVAIL, "port %u of %s has no GID", port->number, device_name(port));
}

static int choose_port(struct anyrdma_port *port)
{
    const uint32_t wanted = port->options.port_number;
    const uint32_t last = wanted ?: port->limits.phys_port_cnt;
    int status = -ENODEV;

    if (!last || last > port->limits.phys_port_cnt)
        return ar_fail(ENODEV, "%s has no port %u", device_name(port), last);
    for (uint32_t number = wanted ?: 1; status && number <= last; number++) {
        port->number = (uint8_t)number;
        status = refresh(port);
        if (!status)
            status = check_usable(port);
    }
    return status;
}

/* Only InfiniBand and RoCE let a program take a connected QP to RTS by itself. */
static int check_transport(const struct ibv_device *device)
{
    if (device->transport_type == IBV_TRANSPORT_IB)
        return 0;
    if (device->transport_type == IBV_TRANSPORT_IWARP)
        return ar_fail(EOPNOTSUPP,
                       "%s is an iWARP device, whose QPs only librdmacm can connect: the kit needs "
                       "InfiniBand or RoCE",
                       device->name);
    return ar_fail(EOPNOTSUPP,
                   "%s is a device such as EFA or usNIC, with no RC QPs: the kit needs InfiniBand "
                   "or RoCE",
                   device->name);
}

static int use_context(struct anyrdma_port *port)
{
    int status = ibv_query_device(port->context, &port->limits);

    if (status)
        return ar_fail_system(status, "cannot query %s", device_name(port));
    status = choose_port(port);
    if (status)
        return status;
    port->info.numa_node = ar_device_numa_node(port->context->device);
    errno = 0;
    port->pd = port->options.pd ?: ibv_alloc_pd(port->context);
    return port->pd ? 0 : ar_fail_system(errno, "cannot allocate a PD on %s", device_name(port));
}

static int open_device(struct anyrdma_port *port, struct ibv_device *device)
{
    if (port->context) /* of the device that was tried before */
        ibv_close_device(port->context);
    errno = 0;
    port->context = ibv_open_device(device);
    if (!port->context)
        return ar_fail_system(errno, "cannot open %s", device->name);
    return ar_set_nonblocking(port->context->async_fd) ?: use_context(port);
}

static int find_device(struct anyrdma_port *port, const char *name)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);

    /* ENOSYS: the kernel has no RDMA support. */
    if (!devices && errno != ENOSYS)
        return ar_fail_system(errno, "cannot list RDMA devices");

    int status = ar_fail(ENODEV, "there is no RDMA device%s%s (`anyrdma run` provides anyrdma0)",
                         name ? " named " : "", name ? name : "");
    bool tried = false;

    if (!devices)
        return status;
    for (struct ibv_device **device = devices; status && *device; device++) {
        if (name && strcmp(name, (*device)->name) != 0)
            continue;
        if ((*device)->transport_type == IBV_TRANSPORT_IB) {
            status = open_device(port, *device);
            tried = true;
        } else if (!tried) { /* the failure of a device that could serve says more */
            status = check_transport(*device);
        }
    }
    ibv_free_device_list(devices);
    return status;
}

static int borrow_context(struct anyrdma_port *port)
{
    const struct anyrdma_port_options *options = &port->options;

    port->context = options->device_context;
    if (options->pd && options->pd->context != port->context)
        return ar_fail(EINVAL, "the PD is not of the given context");
    if (options->device && strcmp(options->device, device_name(port)) != 0)
        return ar_fail(EINVAL, "the context is of %s, not %s", device_name(port), options->device);
    if (options->on_event && !port->reads_events)
        return ar_fail(EINVAL, "on the caller's context, on_event needs ANYRDMA_PORT_READ_EVENTS");
    /* Polling first would not do: an event vanishes when its object is destroyed. */
    if (port->reads_events && !(fcntl(port->context->async_fd, F_GETFL) & O_NONBLOCK))
        return ar_fail(EINVAL, "ANYRDMA_PORT_READ_EVENTS needs a non-blocking async_fd");
    return check_transport(port->context->device) ?: use_context(port);
}

static int read_options(struct anyrdma_port_options *options,
                        const struct anyrdma_port_options *given)
{
    const int status = ar_struct_import(options, sizeof(*options), given);

    if (status)
        return status;
    if (options->gid_index)
        options->flags |= ANYRDMA_PORT_USE_GID_INDEX;
    if (options->pd && !options->device_context)
        options->device_context = options->pd->context;
    return ar_check_flags(options->flags, ANYRDMA_PORT_USE_GID_INDEX | ANYRDMA_PORT_READ_EVENTS)
               ?: ar_check_flags(options->reserved, 0);
}

static void release(struct anyrdma_port *port)
{
    if (port->pd && !port->options.pd)
        ibv_dealloc_pd(port->pd);
    if (port->context && !port->options.device_context)
        ibv_close_device(port->context);
    pthread_mutex_destroy(&port->lock);
    free(port->gids);
    free(port);
}

int anyrdma_port_open(const struct anyrdma_port_options *options, struct anyrdma_port **port)
{
    struct anyrdma_port *made = calloc(1, sizeof(*made));

    *port = NULL;
    if (!made)
        return ar_fail(ENOMEM, "no memory for a port");
    pthread_mutex_init(&made->lock, NULL);

    int status = read_options(&made->options, options);
    const bool borrowed = made->options.device_context != NULL;

    made->reads_events = !borrowed || made->options.flags & ANYRDMA_PORT_READ_EVENTS;
    if (!status)
        status = borrowed ? borrow_context(made) : find_device(made, made->options.device);
    if (!status)
        status = ar_fork_watch(&made->generation);
    if (status)
        release(made);
    else
        *port = made;
    return status;
}

void anyrdma_port_close(struct anyrdma_port *port)
{
    if (port && !ar_fork_is_inherited(port->generation))
        release(port);
}

struct ibv_context *anyrdma_port_context(const struct anyrdma_port *port)
{
    return port->context;
}

struct ibv_pd *anyrdma_port_pd(const struct anyrdma_port *port)
{
    return port->pd;
}

const struct ibv_device_attr *anyrdma_port_limits(const struct anyrdma_port *port)
{
    return &port->limits;
}

int anyrdma_port_fd(const struct anyrdma_port *port)
{
    if (!port->reads_events)
        return ar_fail(EINVAL, "the port leaves the events to the owner of its context");
    return port->context->async_fd;
}

void anyrdma_port_get_info(struct anyrdma_port *port, struct anyrdma_port_info *info,
                           size_t info_size)
{
    pthread_mutex_lock(&port->lock);
    ar_struct_export(info, info_size, &port->info, sizeof(port->info));
    pthread_mutex_unlock(&port->lock);
}

static bool invalidates_cache(const struct anyrdma_port *port, const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
        return event->element.port_num == port->number;
    default:
        return event->event_type == IBV_EVENT_DEVICE_FATAL;
    }
}

/* Returns 1 with an event, which the cache already reflects, or 0 if none waits, or an error. */
static int take_event(struct anyrdma_port *port, struct ibv_async_event *event)
{
    pthread_mutex_lock(&port->lock);

    int result = port->reads_events && ibv_get_async_event(port->context, event) == 0;

    if (!port->reads_events || (result && invalidates_cache(port, event)))
        port->stale = true;
    if (port->stale) {
        const int status = refresh(port);

        port->info.refreshes += status == 0;
        /* The event must not be lost, so a failure is reported by the call that finds no event. */
        if (!result)
            result = status;
    }
    pthread_mutex_unlock(&port->lock);
    return result;
}

int anyrdma_port_process_events(struct anyrdma_port *port)
{
    /* A child would take its parent's events. */
    if (ar_fork_check(port->generation))
        return -EPERM;
    for (int count = 0;; count++) {
        struct ibv_async_event event;
        const int result = take_event(port, &event);

        if (result <= 0)
            return result ? result : count;
        if (port->options.on_event)
            port->options.on_event(&event, port->options.context);
        ibv_ack_async_event(&event);
    }
}

int ar_port_select(struct anyrdma_port *port, const struct sockaddr_storage *local,
                   const union ibv_gid *peer_gid, struct anyrdma_port_info *info)
{
    int status = anyrdma_port_process_events(port);

    if (status < 0)
        return status;
    pthread_mutex_lock(&port->lock);
    status = check_usable(port);
    *info = port->info;
    choose_gid(port, local, peer_gid, info);
    pthread_mutex_unlock(&port->lock);
    return status;
}

bool ar_port_needs_grh(struct anyrdma_port *port)
{
    pthread_mutex_lock(&port->lock);

    /* Without a GRH, a GID other than the first would not be used. */
    const bool needed = port->grh_required || port->options.gid_index;

    pthread_mutex_unlock(&port->lock);
    return needed;
}

int anyrdma_port_init_qp(struct anyrdma_port *port, struct ibv_qp *qp, uint32_t access)
{
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_INIT,
        .port_num = port->number,
        .qkey = ANYRDMA_QKEY,
        .qp_access_flags = access,
    };
    const int status = ibv_modify_qp(qp, &attributes, ar_qp_step_mask(qp->qp_type, IBV_QPS_INIT));

    return status ? ar_fail_system(status, "cannot move QP %u to INIT", qp->qp_num) : 0;
}
