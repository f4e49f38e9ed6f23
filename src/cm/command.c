/* The kernel's command interface: checks a command's sizes, finds its id, and runs it. */
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "cm/cm.h"
#include "cm/id.h"
#include "cm/lock.h"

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
    struct ar_cm_channel *channel;
    struct ar_cm_id *id;
    size_t out_size; /* how much of `out` the caller gets, at most */
    union {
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

/* From get_event: the byte that was read stood for an event that has since been withdrawn. */
#define WAIT_AGAIN (-1)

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

    struct ar_cm_id *id = ar_cm_id_create(in->ps, qp_type);
    if (!id)
        return errno;
    id->uid = in->uid;
    ar_cm_id_move(id, call->channel);
    call->out.handle = ar_cm_id_handle(id);
    return 0;
}

static int destroy_id(struct call *call)
{
    call->out.events_reported = call->id->events_reported;
    ar_cm_id_destroy(call->id);
    return 0;
}

static int bind_to(struct ar_cm_id *id, const void *data, size_t size)
{
    struct ar_cm_address address;
    const int error = ar_cm_address_read(data, size, id->space, &address);

    return error ? error : ar_cm_id_bind(id, &address);
}

static int bind_ip(struct call *call)
{
    return bind_to(call->id, &call->in.bind_ip.addr, sizeof(call->in.bind_ip.addr));
}

static int bind_address(struct call *call)
{
    return bind_to(call->id, &call->in.bind.addr, call->in.bind.addr_size);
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

static int resolve_ip(struct call *call)
{
    const struct rdma_ucm_resolve_ip *in = &call->in.resolve_ip;

    return resolve(call->id, &in->src_addr, in->src_addr.sin6_family ? sizeof(in->src_addr) : 0,
                   &in->dst_addr, sizeof(in->dst_addr));
}

static int resolve_address(struct call *call)
{
    const struct rdma_ucm_resolve_addr *in = &call->in.resolve_addr;

    return resolve(call->id, &in->src_addr, in->src_size, &in->dst_addr, in->dst_size);
}

static int resolve_route(struct call *call)
{
    return ar_cm_id_resolve_route(call->id);
}

static int query_route(struct call *call)
{
    ar_cm_id_query_route(call->id, &call->out.route);
    return 0;
}

static int query(struct call *call)
{
    if (call->in.query.option == RDMA_USER_CM_QUERY_ADDR) {
        ar_cm_id_query_address(call->id, &call->out.address);
    } else if (call->in.query.option == RDMA_USER_CM_QUERY_GID) {
        ar_cm_id_query_gids(call->id, &call->out.address);
    } else if (call->in.query.option == RDMA_USER_CM_QUERY_PATH) {
        call->out.paths.count = ar_cm_id_query_path(call->id, &call->out.paths.first);
        call->out_size = sizeof(call->out.paths);
    } else {
        return ar_decline(ENOSYS, "rdma_cm: there is no query %u", call->in.query.option);
    }
    return 0;
}

static int connect_id(struct call *call)
{
    return ar_cm_id_connect(call->id, &call->in.connect);
}

static int listen_id(struct call *call)
{
    return ar_cm_id_listen(call->id, call->in.listen.backlog);
}

static int accept_id(struct call *call)
{
    return ar_cm_id_accept(call->id, &call->in.accept);
}

static int reject(struct call *call)
{
    return ar_cm_id_reject(call->id, &call->in.reject);
}

static int disconnect(struct call *call)
{
    return ar_cm_id_disconnect(call->id);
}

static int init_qp_attr(struct call *call)
{
    return ar_cm_id_query_qp(call->id, call->in.init_qp_attr.qp_state, &call->out.qp_attr);
}

static int get_event(struct call *call)
{
    struct ar_cm_event *event = ar_cm_channel_pop(call->channel);

    if (!event)
        return WAIT_AGAIN;
    event->id->events_reported++;
    if (event->group)
        event->group->events_reported++;
    if (event->new_id)
        ar_cm_request_taken(event);
    call->out.event = event->response;
    free(event);
    return 0;
}

static int set_option(struct call *call)
{
    const struct rdma_ucm_set_option *in = &call->in.set_option;

    return ar_cm_id_set_option(call->id, in->level, in->optname,
                               (const void *)(uintptr_t)in->optval, in->optlen);
}

static int notify(struct call *call)
{
    return ar_cm_id_notify(call->id, call->in.notify.event);
}

static int join(struct call *call, const void *data, size_t size, uint64_t uid)
{
    struct ar_cm_address address;
    const int error = ar_cm_address_read(data, size, call->id->space, &address);

    return error ? error : ar_cm_group_join(call->id, &address, uid, &call->out.handle);
}

static int join_ip_mcast(struct call *call)
{
    const struct rdma_ucm_join_ip_mcast *in = &call->in.join_ip_mcast;

    return join(call, &in->addr, sizeof(in->addr), in->uid);
}

static int join_mcast(struct call *call)
{
    const struct rdma_ucm_join_mcast *in = &call->in.join_mcast;

    if (in->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
        return ar_refuse(EINVAL, "rdma_join_multicast: there is no join flag %u", in->join_flags);
    return join(call, &in->addr, in->addr_size, in->uid);
}

static int leave_mcast(struct call *call)
{
    struct ar_cm_group *group = ar_cm_group_find(call->channel, call->in.destroy_id.id);

    if (!group)
        return ar_refuse(ENOENT, "rdma_leave_multicast: the channel has no such membership");
    call->out.events_reported = group->events_reported;
    ar_cm_group_leave(group);
    return 0;
}

static int migrate_id(struct call *call)
{
    const struct rdma_ucm_migrate_id *in = &call->in.migrate_id;
    const struct ar_cm_channel *old = ar_cm_channel_find(ar_cm_pipe_key((int)in->fd));
    struct ar_cm_id *id = old ? ar_cm_id_find(old, in->id) : NULL;

    if (!id)
        return ar_refuse(ENOENT, "rdma_migrate_id: the old channel is closed, or lacks the id");
    ar_cm_id_move(id, call->channel);
    call->out.events_reported = id->events_reported;
    return 0;
}

static int resolve_ib_service(struct call *call)
{
    (void)call;
    return ar_decline(EOPNOTSUPP, "rdma_cm: there is no subnet administrator to ask for services");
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
    ar_cm_channel_push(call->channel, event);
    return 0;
}

/* Offsets are into struct call, so 0 means that the command has no such field. */
struct command {
    int (*run)(struct call *call);
    size_t id_offset;
    size_t response_offset;
    size_t out_size;
};

#define ID(command) .id_offset = offsetof(struct call, in.command.id)
#define RESPONSE(command, result)                                  \
    .response_offset = offsetof(struct call, in.command.response), \
    .out_size = sizeof((struct call){0}.out.result)

static const struct command commands[] = {
    [RDMA_USER_CM_CMD_CREATE_ID] = {create_id, RESPONSE(create_id, handle)},
    [RDMA_USER_CM_CMD_DESTROY_ID] = {destroy_id, ID(destroy_id),
                                     RESPONSE(destroy_id, events_reported)},
    [RDMA_USER_CM_CMD_BIND_IP] = {bind_ip, ID(bind_ip)},
    [RDMA_USER_CM_CMD_RESOLVE_IP] = {resolve_ip, ID(resolve_ip)},
    [RDMA_USER_CM_CMD_RESOLVE_ROUTE] = {resolve_route, ID(resolve_route)},
    [RDMA_USER_CM_CMD_QUERY_ROUTE] = {query_route, ID(query), RESPONSE(query, route)},
    [RDMA_USER_CM_CMD_CONNECT] = {connect_id, ID(connect)},
    [RDMA_USER_CM_CMD_LISTEN] = {listen_id, ID(listen)},
    [RDMA_USER_CM_CMD_ACCEPT] = {accept_id, ID(accept)},
    [RDMA_USER_CM_CMD_REJECT] = {reject, ID(reject)},
    [RDMA_USER_CM_CMD_DISCONNECT] = {disconnect, ID(disconnect)},
    [RDMA_USER_CM_CMD_INIT_QP_ATTR] = {init_qp_attr, ID(init_qp_attr),
                                       RESPONSE(init_qp_attr, qp_attr)},
    [RDMA_USER_CM_CMD_GET_EVENT] = {get_event, RESPONSE(get_event, event)},
    [RDMA_USER_CM_CMD_SET_OPTION] = {set_option, ID(set_option)},
    [RDMA_USER_CM_CMD_NOTIFY] = {notify, ID(notify)},
    [RDMA_USER_CM_CMD_JOIN_IP_MCAST] = {join_ip_mcast, ID(join_ip_mcast),
                                        RESPONSE(join_ip_mcast, handle)},
    [RDMA_USER_CM_CMD_LEAVE_MCAST] = {leave_mcast, RESPONSE(destroy_id, events_reported)},
    [RDMA_USER_CM_CMD_MIGRATE_ID] = {migrate_id, RESPONSE(migrate_id, events_reported)},
    [RDMA_USER_CM_CMD_QUERY] = {query, ID(query), RESPONSE(query, address)},
    [RDMA_USER_CM_CMD_BIND] = {bind_address, ID(bind)},
    [RDMA_USER_CM_CMD_RESOLVE_ADDR] = {resolve_address, ID(resolve_addr)},
    [RDMA_USER_CM_CMD_JOIN_MCAST] = {join_mcast, ID(join_mcast), RESPONSE(join_mcast, handle)},
    [CMD_RESOLVE_IB_SERVICE] = {.run = resolve_ib_service},
    [CMD_WRITE_EVENT] = {write_event, ID(write_event)},
};

/* Finds the channel behind a pipe. Returns 0 with the lock held, or an errno value without. */
static int enter_channel(uint64_t pipe_key, struct ar_cm_channel **channel)
{
    ar_cm_lock();
    *channel = ar_cm_channel_find(pipe_key);
    if (*channel && !ar_cm_channel_inherited(*channel))
        return 0;
    ar_cm_unlock();
    return *channel ? ar_refuse(EACCES, "rdma_cm: a channel from before a fork is the parent's")
                    : EBADF;
}

static int run_command(uint64_t pipe_key, const struct command *command, struct call *call)
{
    int error = enter_channel(pipe_key, &call->channel);
    uint32_t handle;

    if (error)
        return error;
    if (command->id_offset) {
        memcpy(&handle, (const char *)call + command->id_offset, sizeof(handle));
        call->id = ar_cm_id_find(call->channel, handle);
        if (!call->id)
            error = ar_refuse(ENOENT, "rdma_cm: the channel has no id %u", handle);
    }
    if (!error)
        error = command->run(call);
    ar_cm_unlock();
    return error;
}

/* Reads the pipe with no lock held: this is where a program blocks, or is interrupted. */
static int wait_for_event(int fd, uint64_t pipe_key, const struct command *command,
                          struct call *call)
{
    const long flags = syscall(SYS_fcntl, fd, F_GETFL);
    int error;
    char token;

    do {
        const ssize_t count = read(fd, &token, 1);

        error = count < 0 ? errno : count == 0 ? ENODEV : run_command(pipe_key, command, call);
    } while (error == WAIT_AGAIN && ar_cm_pipe_key(fd) == pipe_key);
    if (error != WAIT_AGAIN && error != EBADF)
        return error;

    /* Another thread closed the channel. In the kernel, a wait that has begun then goes on. */
    if (flags >= 0 && (flags & O_NONBLOCK))
        return EAGAIN;
    pause();
    return EINTR;
}

static int execute(int fd, uint64_t pipe_key, const void *data, size_t size)
{
    struct rdma_ucm_cmd_hdr header;
    struct call call;
    uint64_t response = 0;

    if (size < sizeof(header) || !data)
        return ar_refuse(EINVAL, "rdma_cm: a command is shorter than its header");
    memcpy(&header, data, sizeof(header));
    if (header.cmd >= ar_countof(commands) || header.in > size - sizeof(header))
        return ar_refuse(EINVAL, "rdma_cm: command %u is unknown or cut short", header.cmd);

    const struct command *command = &commands[header.cmd];
    if (!command->run)
        return ar_decline(ENOSYS, "rdma_cm: command %u does not exist", header.cmd);
    memset(&call, 0, sizeof(call));
    memcpy(&call.in, (const char *)data + sizeof(header), ar_min(header.in, sizeof(call.in)));
    call.out_size = command->out_size;
    if (command->response_offset) {
        memcpy(&response, (const char *)&call + command->response_offset, sizeof(response));
        if (!response || header.out < sizeof(uint32_t))
            return ar_refuse(response ? ENOSPC : EFAULT,
                             "rdma_cm: command %u has no room for its response", header.cmd);
    }

    const int error = command->run == get_event ? wait_for_event(fd, pipe_key, command, &call)
                                                : run_command(pipe_key, command, &call);
    if (!error && response)
        memcpy((void *)(uintptr_t)response, &call.out, ar_min(header.out, call.out_size));
    return error;
}

ssize_t ar_cm_write(int fd, const void *data, size_t size)
{
    const uint64_t pipe_key = ar_cm_pipe_key(fd);
    struct ar_cm_channel *channel;
    int error = pipe_key ? enter_channel(pipe_key, &channel) : EBADF;

    if (!error) {
        ar_cm_unlock();
        error = execute(fd, pipe_key, data, size);
    }
    if (!error)
        return (ssize_t)size;
    errno = error;
    return -1;
}
