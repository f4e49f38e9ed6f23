#include "cm/command.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "base/shortage.h"
#include "cm/id/ack_wait.h"
#include "cm/id/attributes.h"
#include "cm/id/connect.h"
#include "cm/id/event_channel.h"
#include "cm/id/id.h"
#include "cm/id/listener.h"

/* Newer than the oldest headers that we build with. */
enum {
    CMD_RESOLVE_IB_SERVICE = RDMA_USER_CM_CMD_JOIN_MCAST + 1,
    CMD_WRITE_EVENT,
};

struct write_event {
    uint32_t id;
    uint32_t reserved;
    uint32_t event;
    uint32_t status;
    uint64_t argument;
};

/* One command. A shorter one, from an older librdmacm, has zeros for what it lacks. */
struct call {
    uint32_t number;
    struct ar_cma *cma;
    int fd;
    uint64_t key;
    struct ar_cm_event_channel *channel; /* NULL before its first id */
    struct ar_cm_id *id;
    size_t out_size; /* how much of `out` the caller gets, at most */
    union input {
        struct rdma_ucm_create_id create_id;
        struct rdma_ucm_destroy_id destroy_id;
        struct rdma_ucm_bind_ip bind_ip;
        struct rdma_ucm_bind bind;
        struct rdma_ucm_resolve_ip resolve_ip;
        struct rdma_ucm_resolve_addr resolve_addr;
        struct rdma_ucm_resolve_route resolve_route;
        struct rdma_ucm_query query;
        struct rdma_ucm_connect connect;
        struct rdma_ucm_listen listen;
        struct rdma_ucm_accept accept;
        struct rdma_ucm_reject reject;
        struct rdma_ucm_disconnect disconnect;
        struct rdma_ucm_init_qp_attr init_qp_attr;
        struct rdma_ucm_get_event get_event;
        struct rdma_ucm_set_option set_option;
        struct rdma_ucm_notify notify;
        struct rdma_ucm_join_ip_mcast join_ip_mcast;
        struct rdma_ucm_join_mcast join_mcast;
        struct rdma_ucm_migrate_id migrate_id;
        struct write_event write_event;
    } in;
    union {
        uint32_t handle;
        uint32_t events_reported;
        struct rdma_ucm_query_route_resp route;
        struct rdma_ucm_query_addr_resp address;
        struct {
            uint32_t count;
            uint32_t reserved;
            struct ib_path_rec_data first;
        } paths;
        struct ib_uverbs_qp_attr qp_attr;
        struct rdma_ucm_event_resp event;
    } out;
};

/* From get_event. */
#define NO_EVENT (-1)

static int need_channel(struct call *call)
{
    if (!call->channel)
        call->channel = ar_cm_event_channel_create(call->cma, call->fd, call->key);
    return call->channel ? 0 : ar_refuse_for(ENOMEM, "rdma_cm: cannot use an event channel");
}

static int create_id(struct call *call)
{
    const struct rdma_ucm_create_id *in = &call->in.create_id;
    enum ibv_qp_type qp_type = in->qp_type;

    if (in->ps == RDMA_PS_TCP)
        qp_type = IBV_QPT_RC;
    else if (in->ps == RDMA_PS_UDP || in->ps == RDMA_PS_IPOIB)
        qp_type = IBV_QPT_UD;
    else if (in->ps != RDMA_PS_IB)
        return ar_refuse(EINVAL, "rdma_create_id: there is no port space %#x", in->ps);

    struct ar_cm_id *id = ar_cm_id_create(call->cma, in->ps, qp_type);
    if (!id)
        return errno;
    id->uid = in->uid;
    ar_cm_id_move(id, call->channel);
    call->out.handle = ar_cm_id_handle(id);
    return 0;
}

static int bind_to(struct ar_cm_id *id, const void *data, size_t size)
{
    struct ar_cm_address address;
    const int error = ar_cm_address_read(data, size, id->space, &address);

    return error ? error : ar_cm_id_bind(id, &address);
}

/* `source_size` is 0 if there is no source. */
static int resolve(struct ar_cm_id *id, const void *source, size_t source_size,
                   const void *destination, size_t destination_size)
{
    struct ar_cm_address from;
    struct ar_cm_address to;
    int error = ar_cm_address_read(destination, destination_size, id->space, &to);

    if (!error && source_size)
        error = ar_cm_address_read(source, source_size, id->space, &from);
    return error ? error : ar_cm_id_resolve_address(id, source_size ? &from : NULL, &to);
}

static int query(struct call *call)
{
    const uint32_t option = call->in.query.option;

    if (option == RDMA_USER_CM_QUERY_ADDR || option == RDMA_USER_CM_QUERY_GID) {
        ar_cm_id_query_address(call->id, option == RDMA_USER_CM_QUERY_GID, &call->out.address);
    } else if (option == RDMA_USER_CM_QUERY_PATH) {
        call->out.paths.count = ar_cm_id_query_path(call->id, &call->out.paths.first);
        call->out_size = sizeof(call->out.paths);
    } else {
        return ar_decline(ENOSYS, "rdma_cm: there is no query %u", option);
    }
    return 0;
}

static int get_event(struct call *call)
{
    struct ar_cm_event *event = call->channel ? ar_cm_event_channel_pop(call->channel) : NULL;

    if (!event)
        return NO_EVENT;
    event->id->events_reported++;
    if (event->group)
        event->group->events_reported++;
    if (event->new_id)
        ar_cm_request_taken(event);
    call->out.event = event->response;
    free(event);
    return 0;
}

static int join(struct call *call, const void *data, size_t size, uint64_t uid, uint32_t flags)
{
    struct ar_cm_address address;

    if (flags >= RDMA_MC_JOIN_FLAG_RESERVED)
        return ar_refuse(EINVAL, "rdma_join_multicast: there is no join flag %u", flags);
    const int error = ar_cm_address_read(data, size, call->id->space, &address);
    return error ? error : ar_cm_group_join(call->id, &address, uid, &call->out.handle);
}

static int leave_mcast(struct call *call)
{
    struct ar_cm_group *group =
        call->channel ? ar_cm_group_find(call->channel, call->in.destroy_id.id) : NULL;

    if (!group)
        return ar_refuse(ENOENT, "rdma_leave_multicast: the channel has no such membership");
    call->out.events_reported = group->events_reported;
    ar_cm_ack_wait_watch(call->cma, "rdma_leave_multicast", group->uid, group->events_reported);
    ar_cm_group_leave(group);
    return 0;
}

static int migrate_id(struct call *call)
{
    const struct rdma_ucm_migrate_id *in = &call->in.migrate_id;
    const struct ar_cm_event_channel *old =
        ar_cm_event_channel_find(call->cma, ar_cm_channel_key((int)in->fd));
    struct ar_cm_id *id = ar_cm_id_find(old, in->id);

    if (!id)
        return ar_refuse(ENOENT, "rdma_migrate_id: the old channel is closed, or lacks the id");
    ar_cm_id_move(id, call->channel);
    call->out.events_reported = id->events_reported;
    ar_cm_ack_wait_watch(call->cma, "rdma_migrate_id", id->uid, id->events_reported);
    return 0;
}

static int write_event(struct call *call)
{
    const struct write_event *in = &call->in.write_event;

    if (in->event != AR_CM_EVENT_USER && in->event != AR_CM_EVENT_INTERNAL)
        return ar_refuse(EINVAL, "rdma_write_cm_event: a program cannot raise event %u", in->event);

    struct ar_cm_event *event = ar_cm_event_create(call->id, in->event, (int)in->status);
    if (!event)
        return ENOMEM;
    memcpy(&event->response.param, &in->argument, sizeof(in->argument));
    ar_cm_event_channel_push(call->channel, event);
    return 0;
}

static int dispatch(struct call *call)
{
    const union input *in = &call->in;
    struct ar_cm_id *id = call->id;

    switch (call->number) {
    case RDMA_USER_CM_CMD_CREATE_ID:
        return need_channel(call) ?: create_id(call);
    case RDMA_USER_CM_CMD_DESTROY_ID:
        call->out.events_reported = id->events_reported;
        ar_cm_ack_wait_watch(call->cma, "rdma_destroy_id", id->uid, id->events_reported);
        ar_cm_id_destroy(id);
        return 0;
    case RDMA_USER_CM_CMD_BIND_IP:
        return bind_to(id, &in->bind_ip.addr, sizeof(in->bind_ip.addr));
    case RDMA_USER_CM_CMD_BIND:
        return bind_to(id, &in->bind.addr, in->bind.addr_size);
    case RDMA_USER_CM_CMD_RESOLVE_IP:
        return resolve(id, &in->resolve_ip.src_addr,
                       in->resolve_ip.src_addr.sin6_family ? sizeof(struct sockaddr_in6) : 0,
                       &in->resolve_ip.dst_addr, sizeof(struct sockaddr_in6));
    case RDMA_USER_CM_CMD_RESOLVE_ADDR:
        return resolve(id, &in->resolve_addr.src_addr, in->resolve_addr.src_size,
                       &in->resolve_addr.dst_addr, in->resolve_addr.dst_size);
    case RDMA_USER_CM_CMD_RESOLVE_ROUTE:
        return in->resolve_route.timeout_ms
                   ? ar_cm_id_resolve_route(id)
                   : ar_refuse(EINVAL, "rdma_resolve_route: the time-out is 0");
    case RDMA_USER_CM_CMD_QUERY_ROUTE:
        ar_cm_id_query_route(id, &call->out.route);
        return 0;
    case RDMA_USER_CM_CMD_QUERY:
        return query(call);
    case RDMA_USER_CM_CMD_CONNECT:
        return ar_cm_id_connect(id, &in->connect);
    case RDMA_USER_CM_CMD_LISTEN:
        return ar_cm_id_listen(id, in->listen.backlog);
    case RDMA_USER_CM_CMD_ACCEPT:
        return ar_cm_id_accept(id, &in->accept);
    case RDMA_USER_CM_CMD_REJECT:
        return ar_cm_id_reject(id, &in->reject);
    case RDMA_USER_CM_CMD_DISCONNECT:
        return ar_cm_id_disconnect(id);
    case RDMA_USER_CM_CMD_INIT_QP_ATTR:
        return ar_cm_id_init_qp_attr(id, in->init_qp_attr.qp_state, &call->out.qp_attr);
    case RDMA_USER_CM_CMD_GET_EVENT:
        return get_event(call);
    case RDMA_USER_CM_CMD_SET_OPTION:
        return ar_cm_id_set_option(id, in->set_option.level, in->set_option.optname,
                                   (const void *)(uintptr_t)in->set_option.optval,
                                   in->set_option.optlen);
    case RDMA_USER_CM_CMD_NOTIFY:
        return ar_cm_id_notify(id, in->notify.event);
    case RDMA_USER_CM_CMD_JOIN_IP_MCAST:
        return join(call, &in->join_ip_mcast.addr, sizeof(struct sockaddr_in6),
                    in->join_ip_mcast.uid, 0);
    case RDMA_USER_CM_CMD_JOIN_MCAST:
        return join(call, &in->join_mcast.addr, in->join_mcast.addr_size, in->join_mcast.uid,
                    in->join_mcast.join_flags);
    case RDMA_USER_CM_CMD_LEAVE_MCAST:
        return leave_mcast(call);
    case RDMA_USER_CM_CMD_MIGRATE_ID:
        return need_channel(call) ?: migrate_id(call);
    case CMD_RESOLVE_IB_SERVICE:
        return ar_decline(EOPNOTSUPP,
                          "rdma_cm: there is no subnet administrator to ask for services");
    case CMD_WRITE_EVENT:
        return write_event(call);
    default:
        return ar_decline(ENOSYS, "rdma_cm: command %u does not exist", call->number);
    }
}

/* Where a command has its id and its response. Offsets are into struct call; 0 means none. */
struct layout {
    size_t id_offset;
    size_t response_offset;
    size_t out_size;
};

#define ID(command) .id_offset = offsetof(struct call, in.command.id)
#define RESPONSE(command, result)                                  \
    .response_offset = offsetof(struct call, in.command.response), \
    .out_size = sizeof((struct call){0}.out.result)

static const struct layout layouts[] = {
    [RDMA_USER_CM_CMD_CREATE_ID] = {RESPONSE(create_id, handle)},
    [RDMA_USER_CM_CMD_DESTROY_ID] = {ID(destroy_id), RESPONSE(destroy_id, events_reported)},
    [RDMA_USER_CM_CMD_BIND_IP] = {ID(bind_ip)},
    [RDMA_USER_CM_CMD_RESOLVE_IP] = {ID(resolve_ip)},
    [RDMA_USER_CM_CMD_RESOLVE_ROUTE] = {ID(resolve_route)},
    [RDMA_USER_CM_CMD_QUERY_ROUTE] = {ID(query), RESPONSE(query, route)},
    [RDMA_USER_CM_CMD_CONNECT] = {ID(connect)},
    [RDMA_USER_CM_CMD_LISTEN] = {ID(listen)},
    [RDMA_USER_CM_CMD_ACCEPT] = {ID(accept)},
    [RDMA_USER_CM_CMD_REJECT] = {ID(reject)},
    [RDMA_USER_CM_CMD_DISCONNECT] = {ID(disconnect)},
    [RDMA_USER_CM_CMD_INIT_QP_ATTR] = {ID(init_qp_attr), RESPONSE(init_qp_attr, qp_attr)},
    [RDMA_USER_CM_CMD_GET_EVENT] = {RESPONSE(get_event, event)},
    [RDMA_USER_CM_CMD_SET_OPTION] = {ID(set_option)},
    [RDMA_USER_CM_CMD_NOTIFY] = {ID(notify)},
    [RDMA_USER_CM_CMD_JOIN_IP_MCAST] = {ID(join_ip_mcast), RESPONSE(join_ip_mcast, handle)},
    [RDMA_USER_CM_CMD_LEAVE_MCAST] = {RESPONSE(destroy_id, events_reported)},
    [RDMA_USER_CM_CMD_MIGRATE_ID] = {RESPONSE(migrate_id, events_reported)},
    [RDMA_USER_CM_CMD_QUERY] = {ID(query), RESPONSE(query, address)},
    [RDMA_USER_CM_CMD_BIND] = {ID(bind)},
    [RDMA_USER_CM_CMD_RESOLVE_ADDR] = {ID(resolve_addr)},
    [RDMA_USER_CM_CMD_JOIN_MCAST] = {ID(join_mcast), RESPONSE(join_mcast, handle)},
    [CMD_WRITE_EVENT] = {ID(write_event)},
};

static int run_command(struct call *call)
{
    const size_t id_offset = layouts[call->number].id_offset;
    uint32_t handle = 0; /* which no id has */
    int error;

    if (id_offset)
        memcpy(&handle, (const char *)call + id_offset, sizeof(handle));
    pthread_mutex_lock(&call->cma->agent->loop.lock);
    call->channel = ar_cm_event_channel_find(call->cma, call->key);
    call->id = ar_cm_id_find(call->channel, handle);
    if (id_offset && !call->id)
        error = ar_refuse(ENOENT, "rdma_cm: the channel has no id %u", handle);
    else if (id_offset && ar_cm_id_is_removed(call->id) &&
             call->number != RDMA_USER_CM_CMD_DESTROY_ID)
        error = ar_decline(ENXIO, "rdma_cm: the id's device has been removed");
    else
        error = dispatch(call);
    pthread_mutex_unlock(&call->cma->agent->loop.lock);
    return error;
}

/* Reads the descriptor with no lock held: this is where a program blocks, or is interrupted. */
static int wait_for_event(struct call *call)
{
    int error = run_command(call);
    const long flags = error == NO_EVENT ? syscall(SYS_fcntl, call->fd, F_GETFL) : 0;
    uint64_t ticks;

    while (error == NO_EVENT && ar_cm_channel_key(call->fd) == call->key)
        error = read(call->fd, &ticks, sizeof(ticks)) < 0 ? errno : run_command(call);
    if (error != NO_EVENT && error != EBADF)
        return error;

    /* Another thread closed the channel. In the kernel, a wait that has begun then goes on. */
    if (flags >= 0 && (flags & O_NONBLOCK))
        return EAGAIN;
    pause();
    return EINTR;
}

int ar_cm_command_execute(struct ar_cma *cma, int fd, uint64_t key, const void *data, size_t size)
{
    struct rdma_ucm_cmd_hdr header;
    struct call call;
    uint64_t response = 0;

    if (size < sizeof(header) || !data)
        return ar_refuse(EINVAL, "rdma_cm: a command is shorter than its header");
    memcpy(&header, data, sizeof(header));
    if (header.cmd >= ar_countof(layouts) || header.in > size - sizeof(header))
        return ar_refuse(EINVAL, "rdma_cm: command %u is unknown or cut short", header.cmd);

    const struct layout *layout = &layouts[header.cmd];
    memset(&call, 0, sizeof(call));
    memcpy(&call.in, (const char *)data + sizeof(header), ar_min(header.in, sizeof(call.in)));
    call.number = header.cmd;
    call.cma = cma;
    call.fd = fd;
    call.key = key;
    call.out_size = layout->out_size;
    if (layout->response_offset) {
        memcpy(&response, (const char *)&call + layout->response_offset, sizeof(response));
        if (!response || header.out < sizeof(uint32_t))
            return ar_refuse(response ? ENOSPC : EFAULT,
                             "rdma_cm: command %u has no room for its response", header.cmd);
    }

    const int error =
        header.cmd == RDMA_USER_CM_CMD_GET_EVENT ? wait_for_event(&call) : run_command(&call);
    if (!error && response)
        memcpy((void *)(uintptr_t)response, &call.out, ar_min(header.out, call.out_size));
    return error;
}
