#include "kit/channel/socket.h"

#include <stdio.h>

#include "kit/bytes.h"

void ar_channel_break(struct anyrdma_channel *channel, int status)
{
    if (channel->error)
        return;
    /* These two mean "try again" to the caller, so they cannot stand for a broken channel. */
    channel->error = status == -EAGAIN || status == -ENOBUFS ? -EIO : status;
    snprintf(channel->message, sizeof(channel->message), "%s", anyrdma_error_message());
}

int ar_channel_read_hello(const struct anyrdma_connection *connection, struct ar_flow_hello *hello)
{
    size_t length;
    const void *bytes = anyrdma_connection_private_data(connection, &length);

    return ar_flow_decode_hello(bytes, length, hello);
}

void ar_channel_set_peer(struct anyrdma_channel *channel, const struct ar_flow_hello *peer)
{
    channel->flow.peer = *peer;
    channel->stats.eager_limit = ar_min(channel->options.buffer_size, peer->buffer_size);
}

/* A peer that closes cleanly sends the number of messages that it has received. */
static int read_close_data(struct anyrdma_channel *channel)
{
    size_t length;
    const uint8_t *bytes = anyrdma_connection_private_data(channel->connection, &length);

    if (length < AR_FLOW_CLOSE_SIZE)
        return ar_fail(ECONNRESET, "the peer gave up on the channel, and messages may be lost");
    channel->all_delivered = ar_bytes_get(&bytes, 8) == channel->stats.sent_messages;
    return ar_fail(EPIPE, "the peer closed the channel");
}

void ar_channel_on_established(struct anyrdma_channel *channel)
{
    struct ar_flow_hello peer = channel->flow.peer;

    /* The accepting end already has the hello. The other loses it if a reject follows the reply. */
    if (!peer.window && channel->connection->state == AR_CONNECTION_ENDED)
        return;
    if (!peer.window && ar_channel_read_hello(channel->connection, &peer)) {
        channel->protocol_error = true;
        ar_channel_break(channel, -EPROTO);
        return;
    }
    ar_channel_set_peer(channel, &peer);
    ar_flow_start(&channel->flow, &peer);
    channel->started = true;
}

static void on_socket_ended(struct anyrdma_channel *channel)
{
    int status = anyrdma_connection_status(channel->connection);

    if (status == -EPIPE)
        status = read_close_data(channel);
    /* The socket's end explains a failed request better than its completion does. */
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
            ar_channel_on_established(channel);
        else
            on_socket_ended(channel);
    }
    if (event != -EAGAIN)
        ar_channel_break(channel, event);
}
