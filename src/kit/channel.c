/* Builds a channel, follows its socket, and takes it down. */
#include "kit/channel.h"

#include <stdio.h>
#include <stdlib.h>

#include "kit/bytes.h"

#define MIB (UINT64_C(1) << 20)
#define WANTED_INLINE 128
#define MIN_SLOTS 16

void ar_channel_break(struct anyrdma_channel *channel, int status)
{
    if (channel->error)
        return;
    /* These tell the caller to try again, which would be in vain. */
    channel->error = status == -EAGAIN || status == -ENOBUFS ? -EIO : status;
    snprintf(channel->message, sizeof(channel->message), "%s", anyrdma_error_message());
}

int ar_channel_error(const struct anyrdma_channel *channel)
{
    ar_set_message("%s", channel->message);
    return channel->error;
}

static int read_hello(const struct anyrdma_connection *connection, struct ar_flow_hello *hello)
{
    size_t length;
    const void *bytes = anyrdma_connection_private_data(connection, &length);

    return ar_flow_decode_hello(bytes, length, hello);
}

static void learn_limits(struct anyrdma_channel *channel, const struct ar_flow_hello *peer)
{
    channel->flow.peer = *peer;
    channel->stats.eager_limit = ar_min(channel->options.buffer_size, peer->buffer_size);
}

/* A channel that closes with everything delivered says how many messages it has got. */
static int read_farewell(struct anyrdma_channel *channel)
{
    size_t length;
    const uint8_t *bytes = anyrdma_connection_private_data(channel->connection, &length);

    if (length < AR_FLOW_FAREWELL_SIZE)
        return ar_fail(ECONNRESET, "the peer gave up on the channel, and messages may be lost");
    channel->all_delivered = ar_bytes_get(&bytes, 8) == channel->stats.sent_messages;
    return ar_fail(EPIPE, "the peer closed the channel");
}

static void on_established(struct anyrdma_channel *channel)
{
    struct ar_flow_hello peer = channel->flow.peer;

    /* Only the end that accepted has it already. A reject straight after the reply replaces it. */
    if (!peer.window && channel->connection->state == AR_CONNECTION_ENDED)
        return;
    if (!peer.window && read_hello(channel->connection, &peer)) {
        channel->garbled = true;
        ar_channel_break(channel, -EPROTO);
        return;
    }
    learn_limits(channel, &peer);
    ar_flow_start(&channel->flow, &peer);
    channel->started = true;
}

static void on_socket_ended(struct anyrdma_channel *channel)
{
    int status = anyrdma_connection_status(channel->connection);

    if (status == -EPIPE)
        status = read_farewell(channel);
    /* This explains a failed request better than its completion does. */
    if (channel->error == -ECONNRESET)
        channel->error = 0;
    ar_channel_break(channel, status);
}

void ar_channel_check_socket(struct anyrdma_channel *channel)
{
    struct anyrdma_connection *connection;
    int event;

    while ((event = anyrdma_scm_next_event(channel->scm, 0, &connection)) > 0) {
        if (event == ANYRDMA_SCM_ESTABLISHED)
            on_established(channel);
        else
            on_socket_ended(channel);
    }
    if (event != -EAGAIN)
        ar_channel_break(channel, event);
}

static int read_options(struct anyrdma_channel_options *options,
                        const struct anyrdma_channel_options *given)
{
    const int status = ar_struct_import(options, sizeof(*options), given);

    if (status)
        return status;
    options->buffer_size = ar_or_default(options->buffer_size, 8192);
    options->buffers = ar_or_default(options->buffers, 128);
    options->max_message_size = ar_or_default(options->max_message_size, 1024 * MIB);
    options->max_backlog_bytes = ar_or_default(options->max_backlog_bytes, 4 * MIB);
    options->max_unread_bytes = ar_or_default(options->max_unread_bytes, 256 * MIB);
    options->max_cached_bytes = ar_or_default(options->max_cached_bytes, 256 * MIB);
    options->spin_ns = ar_or_default(options->spin_ns, 50 * AR_US);
    if (ar_check_range("buffer_size", options->buffer_size, ANYRDMA_CHANNEL_MIN_BUFFER_SIZE,
                       ANYRDMA_CHANNEL_MAX_BUFFER_SIZE) ||
        ar_check_range("buffers", options->buffers, ANYRDMA_CHANNEL_MIN_BUFFERS,
                       ANYRDMA_CHANNEL_MAX_BUFFERS) ||
        ar_check_range("max_message_size", options->max_message_size, 1, AR_FLOW_MAX_MESSAGE))
        return -EINVAL;
    return ar_check_flags(options->flags, ANYRDMA_CHANNEL_NO_LOCK | ANYRDMA_CHANNEL_ASYNC_CONNECT);
}

static uint32_t receive_count(const struct anyrdma_channel *channel)
{
    return channel->flow.local.window + AR_FLOW_UPDATE_CREDITS;
}

static int allocate_rings(struct anyrdma_channel *channel)
{
    const struct anyrdma_channel_options *options = &channel->options;

    channel->flow.local = (struct ar_flow_hello){
        .window = options->buffers / 2 - 1,
        .buffer_size = options->buffer_size,
        .max_message_size = options->max_message_size,
    };
    channel->spare_buffers = options->buffers - receive_count(channel);
    channel->slot_count = ar_ceil_pow2(ar_max(options->buffers, MIN_SLOTS));
    channel->inbox_size = ar_ceil_pow2(channel->flow.local.window);
    channel->slots = calloc(channel->slot_count, sizeof(*channel->slots));
    channel->inbox = calloc(channel->inbox_size, sizeof(*channel->inbox));
    return channel->slots && channel->inbox ? 0 : ar_fail(ENOMEM, "no memory for a channel");
}

static int create_qp(struct anyrdma_channel *channel, struct anyrdma_port *port)
{
    struct ibv_qp_init_attr_ex attributes = {
        .cap = {channel->slot_count, receive_count(channel), 1, 1, WANTED_INLINE},
        .qp_type = IBV_QPT_RC,
    };
    const int status = ar_domain_create_qp(&channel->domain, &attributes, &channel->qp);

    if (status)
        return status;
    channel->max_inline = attributes.cap.max_inline_data;
    /* Writes are for the empty one that asks for a receipt. No memory of ours allows them. */
    return anyrdma_port_init_qp(port, channel->qp,
                                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
}

static int create_pool(struct anyrdma_channel *channel, struct ibv_pd *pd)
{
    const struct anyrdma_pool_options options = {
        .struct_size = sizeof(options),
        .flags = ANYRDMA_POOL_SINGLE_THREAD,
        .buffer_size = channel->options.buffer_size,
        .initial_buffers = channel->options.buffers,
        .max_buffers = channel->options.buffers,
        .placement = ANYRDMA_PLACE_DEVICE,
    };
    int status = anyrdma_pool_create(pd, &options, &channel->pool);

    for (uint32_t i = 0; !status && !channel->error && i < receive_count(channel); i++) {
        struct anyrdma_buffer *buffer;

        status = anyrdma_pool_get(channel->pool, &buffer);
        if (!status)
            ar_channel_post_receive(channel, buffer);
    }
    return channel->error ? ar_channel_error(channel) : status;
}

static int build(struct anyrdma_channel *channel, struct anyrdma_port *port)
{
    const struct anyrdma_scm_options scm_options = {
        .struct_size = sizeof(scm_options),
        .timeout_ms = channel->options.timeout_ms,
    };
    struct anyrdma_port_info info;
    int status = anyrdma_scm_create(port, &scm_options, &channel->scm);

    if (status)
        return status;
    anyrdma_port_get_info(port, &info, sizeof(info));
    channel->read_size = ar_min(MIB, ar_or_default(info.max_message_size, MIB));
    ar_blocks_init(&channel->blocks, anyrdma_port_pd(port), channel->options.max_cached_bytes);
    status = allocate_rings(channel);
    if (!status)
        status = ar_domain_open(&channel->domain, anyrdma_port_pd(port),
                                &(struct ar_domain_request){
                                    .lock_free = channel->options.flags & ANYRDMA_CHANNEL_NO_LOCK,
                                    .events = true,
                                    .cq_entries = channel->slot_count + receive_count(channel),
                                });
    channel->stats.lock_free = channel->domain.lock_free;
    if (!status)
        status = ar_scm_watch(channel->scm, channel->domain.events->fd);
    if (!status)
        status = create_qp(channel, port);
    return status ? status : create_pool(channel, anyrdma_port_pd(port));
}

/* Harmless on a channel that is only partly built. */
static void destroy(struct anyrdma_channel *channel)
{
    anyrdma_scm_destroy(channel->scm);
    if (channel->qp)
        ibv_destroy_qp(channel->qp);
    ar_domain_close(&channel->domain);
    ar_channel_drop_outgoing(channel);
    ar_channel_drop_incoming(channel);
    if (channel->scm)
        ar_blocks_finish(&channel->blocks);
    anyrdma_pool_destroy(channel->pool);
    free(channel->inbox);
    free(channel->slots);
    free(channel);
}

static int create(struct anyrdma_port *port, const struct anyrdma_channel_options *options,
                  struct anyrdma_channel **channel)
{
    *channel = calloc(1, sizeof(**channel));
    if (!*channel)
        return ar_fail(ENOMEM, "no memory for a channel");
    ar_list_init(&(*channel)->backlog);
    ar_list_init(&(*channel)->offered);
    ar_list_init(&(*channel)->aside);

    const int status = read_options(&(*channel)->options, options);

    return status ? status : build(*channel, port);
}

static int finish_creating(struct anyrdma_channel **channel, int status)
{
    if (status && *channel) {
        destroy(*channel);
        *channel = NULL;
    }
    return status;
}

/* `hello` must outlive the result. */
static struct anyrdma_connection_options greeting(const struct anyrdma_channel *channel,
                                                  uint8_t hello[static AR_FLOW_HELLO_SIZE])
{
    ar_flow_encode_hello(&channel->flow.local, hello);
    return (struct anyrdma_connection_options){
        .struct_size = sizeof(struct anyrdma_connection_options),
        .private_data = hello,
        .private_length = AR_FLOW_HELLO_SIZE,
    };
}

static int dial(struct anyrdma_channel *channel, const char *host, const char *service)
{
    uint8_t hello[AR_FLOW_HELLO_SIZE];
    const struct anyrdma_connection_options options = greeting(channel, hello);
    int status = anyrdma_scm_connect(channel->scm, host, service, channel->qp, &options,
                                     &channel->connection);

    if (status || channel->options.flags & ANYRDMA_CHANNEL_ASYNC_CONNECT)
        return status;
    status = anyrdma_connection_wait(channel->connection);
    if (status)
        return status;
    on_established(channel);
    return channel->error ? ar_channel_error(channel) : 0;
}

int anyrdma_channel_connect(struct anyrdma_port *port, const char *host, const char *service,
                            const struct anyrdma_channel_options *options,
                            struct anyrdma_channel **channel)
{
    const int status = create(port, options, channel);

    return finish_creating(channel, status ? status : dial(*channel, host, service));
}

static int answer(struct anyrdma_channel *channel, const struct ar_flow_hello *peer)
{
    uint8_t hello[AR_FLOW_HELLO_SIZE];
    const struct anyrdma_connection_options options = greeting(channel, hello);

    learn_limits(channel, peer);
    return anyrdma_connection_accept(channel->connection, channel->qp, &options);
}

int anyrdma_channel_accept(struct anyrdma_connection *request,
                           const struct anyrdma_channel_options *options,
                           struct anyrdma_channel **channel)
{
    struct ar_flow_hello peer = {0};

    *channel = NULL;

    int status = request->state == AR_CONNECTION_ENDED ? anyrdma_connection_status(request)
                                                       : read_hello(request, &peer);

    if (!status)
        status = create(request->scm->port, options, channel);
    if (!status)
        status = anyrdma_connection_move(request, (*channel)->scm);
    if (status) {
        anyrdma_connection_destroy(request);
        return finish_creating(channel, status);
    }
    (*channel)->connection = request;
    return finish_creating(channel, answer(*channel, &peer));
}

int anyrdma_channel_close(struct anyrdma_channel *channel, int timeout_ms)
{
    uint8_t farewell[AR_FLOW_FAREWELL_SIZE];

    if (!channel)
        return 0;
    channel->closing = true;

    const int status = anyrdma_channel_flush(channel, timeout_ms);

    if (!status && !channel->error) {
        ar_bytes_put(&(uint8_t *){farewell}, sizeof(farewell), channel->arrived);
        anyrdma_connection_disconnect(channel->connection, farewell, sizeof(farewell));
    }
    destroy(channel);
    return status;
}

int anyrdma_channel_fd(const struct anyrdma_channel *channel)
{
    return anyrdma_scm_fd(channel->scm);
}

void anyrdma_channel_get_stats(const struct anyrdma_channel *channel,
                               struct anyrdma_channel_stats *stats, size_t stats_size)
{
    ar_struct_export(stats, stats_size, &channel->stats, sizeof(channel->stats));
}
