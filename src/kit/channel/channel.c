/* A channel's life: connecting, accepting and closing, and what the program may ask about it. */
#include "kit/channel/group.h"
#include "kit/channel/options.h"
#include "kit/channel/socket.h"
#include "kit/channel/wait.h"
#include "kit/connection.h"

/* The options of a channel, and of its connection, whose private data starts with the hello. */
struct plan {
    struct anyrdma_channel_options options;
    struct anyrdma_connection_options connection;
    uint8_t private_data[AR_FLOW_HELLO_SIZE + ANYRDMA_CHANNEL_MAX_PRIVATE_DATA];
};

static int make_plan(struct plan *plan, const struct anyrdma_channel_options *given,
                     const struct anyrdma_port *port)
{
    struct anyrdma_connection_options *connection = &plan->connection;
    int status = ar_channel_read_options(&plan->options, given, port);

    if (!status)
        status = ar_struct_import(connection, sizeof(*connection), plan->options.connection);
    if (!status)
        status = ar_check_range("the length of a channel's private data",
                                connection->private_length, 0, ANYRDMA_CHANNEL_MAX_PRIVATE_DATA);
    if (!status)
        status = ar_check_private_data(connection->private_data, connection->private_length);
    if (status)
        return status;
    if (connection->private_length)
        memcpy(plan->private_data + AR_FLOW_HELLO_SIZE, connection->private_data,
               connection->private_length);
    connection->struct_size = sizeof(*connection);
    connection->private_data = plan->private_data;
    connection->private_length += AR_FLOW_HELLO_SIZE;
    return 0;
}

static int create_lone(struct anyrdma_port *port, const struct anyrdma_channel_options *options,
                       struct anyrdma_channel **channel)
{
    const struct anyrdma_group_options own = ar_lone_group_options(options, port);
    struct anyrdma_group *group = NULL;
    const int status =
        ar_group_create(port, &own, true, &group) ?: ar_group_add(group, options, channel);

    if (status)
        anyrdma_group_destroy(group);
    return status;
}

static int create(struct anyrdma_port *port, struct plan *plan, struct anyrdma_channel **channel)
{
    struct anyrdma_group *group = plan->options.group;
    const int status =
        group ? ar_group_make_room(group) ?: ar_group_add(group, &plan->options, channel)
              : create_lone(port, &plan->options, channel);

    if (!status)
        ar_flow_encode_hello(&(*channel)->flow.local, plan->private_data);
    return status;
}

static void destroy(struct anyrdma_channel *channel)
{
    if (channel->group->lone)
        anyrdma_group_destroy(channel->group);
    else
        ar_channel_leave(channel);
}

static int finish_creating(struct anyrdma_channel **channel, int status)
{
    if (status && *channel) {
        destroy(*channel);
        *channel = NULL;
    }
    return status;
}

static int dial(struct anyrdma_channel *channel, const char *host, const char *service,
                const struct plan *plan)
{
    const int status = anyrdma_scm_connect(channel->group->scm, host, service, channel->qp,
                                           &plan->connection, &channel->connection);

    if (status || channel->options.flags & ANYRDMA_CHANNEL_ASYNC_CONNECT)
        return status;

    const int ready = ar_channel_await(channel, AR_CHANNEL_STARTED, ANYRDMA_FOREVER);

    return ready < 0 ? ready : 0;
}

int anyrdma_channel_connect(struct anyrdma_port *port, const char *host, const char *service,
                            const struct anyrdma_channel_options *options,
                            struct anyrdma_channel **channel)
{
    struct plan plan;

    *channel = NULL;

    const int status = make_plan(&plan, options, port) ?: create(port, &plan, channel);

    return finish_creating(channel, status ? status : dial(*channel, host, service, &plan));
}

/* Tells the client whose fault it is that its request failed. */
static int refuse(struct anyrdma_connection *request, int status)
{
    enum anyrdma_reject_reason reason = ANYRDMA_REJECT_DEVICE;

    if (status == -EPROTO)
        reason = ANYRDMA_REJECT_MALFORMED;
    else if (ar_is_shortage(status))
        reason = ANYRDMA_REJECT_RESOURCES;
    ar_connection_refuse(request, reason);
    return status;
}

static int check_request(const struct anyrdma_connection *request)
{
    size_t length;

    if (request->state == AR_CONNECTION_ENDED)
        return anyrdma_connection_status(request);
    return anyrdma_channel_request_data(request, &length) ? 0 : -EPROTO;
}

static int answer(struct anyrdma_channel *channel, struct anyrdma_connection *request,
                  const struct plan *plan)
{
    int status = ar_channel_read_hello(channel, request);

    if (!status)
        status = anyrdma_connection_move(request, channel->group->scm);
    if (!status)
        status = anyrdma_connection_accept(request, channel->qp, &plan->connection);
    if (!status)
        channel->connection = request;
    return status;
}

int anyrdma_channel_accept(struct anyrdma_connection *request,
                           const struct anyrdma_channel_options *options,
                           struct anyrdma_channel **channel)
{
    struct anyrdma_port *port = request->scm->port;
    struct plan plan;

    *channel = NULL;

    int status = check_request(request);

    if (!status)
        status = make_plan(&plan, options, port);
    if (!status)
        status = create(port, &plan, channel);
    /* Making room serves the group, and the request may have ended meanwhile. */
    if (!status)
        status = check_request(request);
    if (!status)
        status = answer(*channel, request, &plan);
    return finish_creating(channel, status ? refuse(request, status) : 0);
}

int anyrdma_channel_close(struct anyrdma_channel *channel, int timeout_ms)
{
    if (!channel || ar_fork_is_inherited(channel->group->scm->generation))
        return 0;
    channel->closing = true;

    const int status = anyrdma_channel_flush(channel, timeout_ms);

    if (!status && !channel->error)
        ar_channel_say_goodbye(channel);
    destroy(channel);
    return status;
}

int anyrdma_channel_status(const struct anyrdma_channel *channel)
{
    if (channel->error)
        return ar_recorded_error(channel);
    return channel->started ? 0 : ar_fail(EINPROGRESS, "the handshake is not over");
}

const void *anyrdma_channel_private_data(const struct anyrdma_channel *channel, size_t *length)
{
    *length = channel->private_length;
    return channel->private_data ? channel->private_data : "";
}

const void *anyrdma_channel_request_data(const struct anyrdma_connection *request, size_t *length)
{
    struct ar_flow_hello hello;
    const uint8_t *bytes = anyrdma_connection_private_data(request, length);
    const int size = ar_flow_decode_hello(bytes, *length, &hello);

    *length = size < 0 ? 0 : *length - (size_t)size;
    return size < 0 ? NULL : bytes + size;
}

void anyrdma_channel_get_info(const struct anyrdma_channel *channel,
                              struct anyrdma_connection_info *info, size_t info_size)
{
    if (channel->connection)
        anyrdma_connection_get_info(channel->connection, info, info_size);
    else
        memset(info, 0, info_size);
}

void anyrdma_channel_set_context(struct anyrdma_channel *channel, void *context)
{
    channel->context = context;
}

void *anyrdma_channel_context(const struct anyrdma_channel *channel)
{
    return channel->context;
}

void anyrdma_channel_get_stats(const struct anyrdma_channel *channel,
                               struct anyrdma_channel_stats *stats, size_t stats_size)
{
    ar_struct_export(stats, stats_size, &channel->stats, sizeof(channel->stats));
}
