/* A channel's life, and its sends and receives. The waiting calls are in wait.c. */
#include <inttypes.h>
#include <stdlib.h>

#include "kit/bytes.h"
#include "kit/channel/receive.h"
#include "kit/channel/wait.h"

#define MIB (UINT64_C(1) << 20)
#define WANTED_INLINE 128
#define MIN_SLOTS 16

static int read_options(struct anyrdma_channel_options *options,
                        const struct anyrdma_channel_options *given)
{
    const int status = ar_struct_import(options, sizeof(*options), given);

    if (status)
        return status;
    options->buffer_size = options->buffer_size ?: 8192;
    options->buffers = options->buffers ?: 128;
    options->max_message_size = options->max_message_size ?: 1024 * MIB;
    options->max_backlog_bytes = options->max_backlog_bytes ?: 4 * MIB;
    options->max_unread_bytes = options->max_unread_bytes ?: 256 * MIB;
    options->max_cached_bytes = options->max_cached_bytes ?: 256 * MIB;
    options->spin_ns = options->spin_ns ?: 50 * AR_US;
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
    ar_flow_encode_hello(&channel->flow.local, channel->hello);
    channel->connect_options = (struct anyrdma_connection_options){
        .struct_size = sizeof(channel->connect_options),
        .private_data = channel->hello,
        .private_length = sizeof(channel->hello),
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
    /* Remote write is only for the empty write of a flush. No region of ours allows it. */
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
    channel->read_size = ar_min(MIB, info.max_message_size ?: MIB);
    ar_mr_cache_init(&channel->cache, anyrdma_port_pd(port), channel->options.max_cached_bytes);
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
        status = ar_scm_epoll_ctl(channel->scm, EPOLL_CTL_ADD, channel->domain.events->fd, EPOLLIN,
                                  NULL);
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
    if (channel->scm) /* else the cache was never set up */
        ar_mr_cache_finish(&channel->cache);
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

static int dial(struct anyrdma_channel *channel, const char *host, const char *service)
{
    int status = anyrdma_scm_connect(channel->scm, host, service, channel->qp,
                                     &channel->connect_options, &channel->connection);

    if (status || channel->options.flags & ANYRDMA_CHANNEL_ASYNC_CONNECT)
        return status;
    status = anyrdma_connection_wait(channel->connection);
    if (status)
        return status;
    ar_channel_on_established(channel);
    return channel->error ? ar_channel_error(channel) : 0;
}

int anyrdma_channel_connect(struct anyrdma_port *port, const char *host, const char *service,
                            const struct anyrdma_channel_options *options,
                            struct anyrdma_channel **channel)
{
    const int status = create(port, options, channel);

    return finish_creating(channel, status ? status : dial(*channel, host, service));
}

int anyrdma_channel_accept(struct anyrdma_connection *request,
                           const struct anyrdma_channel_options *options,
                           struct anyrdma_channel **channel)
{
    struct ar_flow_hello peer = {0};

    *channel = NULL;

    int status = request->state == AR_CONNECTION_ENDED ? anyrdma_connection_status(request)
                                                       : ar_channel_read_hello(request, &peer);

    if (!status)
        status = create(request->scm->port, options, channel);
    if (!status)
        status = anyrdma_connection_move(request, (*channel)->scm);
    if (status) {
        anyrdma_connection_destroy(request);
        return finish_creating(channel, status);
    }
    (*channel)->connection = request;
    ar_channel_set_peer(*channel, &peer);
    return finish_creating(
        channel, anyrdma_connection_accept(request, (*channel)->qp, &(*channel)->connect_options));
}

int anyrdma_channel_close(struct anyrdma_channel *channel, int timeout_ms)
{
    uint8_t close_data[AR_FLOW_CLOSE_SIZE];

    if (!channel)
        return 0;
    channel->closing = true;

    const int status = anyrdma_channel_flush(channel, timeout_ms);

    if (!status && !channel->error) {
        ar_bytes_put(&(uint8_t *){close_data}, sizeof(close_data), channel->arrived);
        anyrdma_connection_disconnect(channel->connection, close_data, sizeof(close_data));
    }
    destroy(channel);
    return status;
}

static int make_room(struct anyrdma_channel *channel, size_t length, int timeout_ms)
{
    ar_channel_progress(channel);

    const int ready = ar_channel_await(channel, ANYRDMA_CHANNEL_WRITABLE, timeout_ms, timeout_ms);

    if (ready < 0)
        return ready;
    if (length > channel->flow.peer.max_message_size)
        return ar_fail(EMSGSIZE, "the peer takes at most %" PRIu64 " bytes, not %zu",
                       channel->flow.peer.max_message_size, length);
    return 0;
}

AR_INLINE int count_sent(struct anyrdma_channel *channel, size_t length)
{
    if (ar_unlikely(channel->error))
        return ar_channel_error(channel);
    channel->stats.sent_messages++;
    channel->stats.sent_bytes += length;
    return 0;
}

AR_INLINE bool can_send_at_once(const struct anyrdma_channel *channel, size_t length)
{
    return length <= channel->stats.eager_limit && length <= channel->flow.peer.max_message_size &&
           ar_list_empty(&channel->backlog) && ar_channel_can_transmit(channel, length);
}

int anyrdma_channel_send(struct anyrdma_channel *channel, const void *data, size_t length,
                         int timeout_ms)
{
    if (ar_unlikely(!can_send_at_once(channel, length))) {
        const int status = make_room(channel, length, timeout_ms);

        if (status)
            return status;
        if (!can_send_at_once(channel, length))
            return ar_channel_enqueue(channel, data, length, NULL) ?: count_sent(channel, length);
    }
    ar_channel_transmit(channel, AR_FLOW_DATA, data, length);
    return count_sent(channel, length);
}

int anyrdma_channel_send_registered(struct anyrdma_channel *channel, const void *data,
                                    size_t length, uint32_t rkey, int timeout_ms)
{
    if (!length)
        return ar_fail(EINVAL, "an empty message cannot be sent from registered memory");

    int status = make_room(channel, length, timeout_ms);

    if (!status)
        status = ar_channel_enqueue(channel, data, length, &rkey);
    return status ? status : count_sent(channel, length);
}

int anyrdma_channel_receive(struct anyrdma_channel *channel, const void **data, size_t *length,
                            int timeout_ms)
{
    if (channel->lent.buffer) {
        ar_channel_recycle(channel, &channel->lent);
        ar_channel_pump(channel);
    } else if (channel->lent_aside) {
        free(channel->lent_aside);
        channel->lent_aside = NULL;
    }
    if (!ar_channel_is_readable(channel)) {
        const int ready = ar_channel_await(channel, ANYRDMA_CHANNEL_READABLE, timeout_ms, false);

        if (ready < 0)
            return ready;
    }
    if (ar_likely(ar_list_empty(&channel->aside))) {
        const struct ar_incoming *message = ar_channel_inbox_take(channel);

        channel->lent.buffer = message->buffer;
        channel->lent.region = message->region;
        *data = ar_incoming_bytes(message);
        *length = message->offer.length;
        /* The next offer may have been waiting for this one to leave the inbox. */
        if (channel->unrequested)
            ar_channel_fetch(channel);
    } else {
        ar_channel_lend_aside(channel, data, length);
    }
    channel->stats.received_messages++;
    channel->stats.received_bytes += *length;
    return 0;
}

size_t anyrdma_channel_loans(const struct anyrdma_channel *channel)
{
    return channel->loans;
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
