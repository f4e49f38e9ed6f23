#include "kit/channel/socket.h"

#include <stdlib.h>
#include <string.h>

#include "kit/bytes.h"
#include "kit/connection.h"

#define MAX_EVENTS_AT_ONCE 256 /* so that a flood of clients leaves time for the channels */

static int keep_private_data(struct anyrdma_channel *channel, const uint8_t *bytes, size_t length)
{
    if (!length)
        return 0;
    channel->private_data = malloc(length);
    if (!channel->private_data)
        return ar_fail(ENOMEM, "no memory for the peer's private data");
    memcpy(channel->private_data, bytes, length);
    channel->private_length = length;
    return 0;
}

int ar_channel_read_hello(struct anyrdma_channel *channel,
                          const struct anyrdma_connection *connection)
{
    struct ar_flow_hello peer;
    size_t length;
    const uint8_t *bytes = anyrdma_connection_private_data(connection, &length);
    const int size = ar_flow_decode_hello(bytes, length, &peer);

    if (size < 0)
        return size;
    channel->flow.peer = peer;
    channel->stats.eager_limit = ar_min(channel->options.buffer_size, peer.buffer_size);
    return keep_private_data(channel, bytes + size, length - (size_t)size);
}

static void on_established(struct anyrdma_channel *channel)
{
    /* The accepting end already has the hello. The other loses it if a reject follows the reply. */
    if (!channel->flow.peer.window) {
        if (channel->connection->state == AR_CONNECTION_ENDED)
            return;

        const int status = ar_channel_read_hello(channel, channel->connection);

        if (status == -EPROTO)
            ar_channel_distrust(channel);
        else if (status)
            ar_channel_break(channel, status, AR_FLOW_BLAMES_ITSELF);
        if (status)
            return;
    }
    ar_flow_start(&channel->flow, &channel->flow.peer);
    channel->started = true;
    ar_channel_mark_busy(channel);
}

/* A peer that closes cleanly sends the number of messages that it has received. */
static int read_close_data(struct anyrdma_channel *channel, const uint8_t *bytes, size_t length)
{
    static const char *const causes[] = {
        [AR_FLOW_BLAMES_NOBODY] = "",
        [AR_FLOW_BLAMES_ITSELF] = " after a failure of its own",
        [AR_FLOW_BLAMES_PEER] = " because this end broke the protocol",
    };

    if (length < AR_FLOW_CLOSE_SIZE)
        return ar_fail(ECONNRESET, "the peer gave up on the channel%s, and messages may be lost",
                       causes[length && *bytes < ar_countof(causes) ? *bytes : 0]);
    channel->all_delivered = ar_bytes_get(&bytes, 8) == channel->stats.sent_messages;
    return ar_fail(EPIPE, "the peer closed the channel");
}

static void on_ended(struct anyrdma_channel *channel)
{
    const struct anyrdma_connection *connection = channel->connection;
    size_t length;
    const uint8_t *bytes = anyrdma_connection_private_data(connection, &length);
    int status = 0;

    if (connection->reject_reason && !channel->flow.peer.window)
        status = keep_private_data(channel, bytes, length);
    if (!status)
        status = anyrdma_connection_status(connection);
    if (status == -EPIPE)
        status = read_close_data(channel, bytes, length);
    /* The socket's end explains a failed request better than its completion does. */
    if (channel->error == -ECONNRESET)
        channel->error = 0;
    ar_channel_break(channel, status, AR_FLOW_BLAMES_NOBODY);
}

static void queue_request(struct anyrdma_group *group, struct anyrdma_connection *request)
{
    *group->request_end = request;
    group->request_end = &request->context;
}

static struct anyrdma_connection *unlink_request(struct anyrdma_group *group, void **link)
{
    struct anyrdma_connection *request = *link;

    *link = request->context;
    if (!request->context)
        group->request_end = link;
    request->context = NULL;
    return request;
}

struct anyrdma_connection *ar_group_take_request(struct anyrdma_group *group)
{
    return unlink_request(group, &group->first_request);
}

/* One that the program has seen is the program's to destroy. */
static void forget_request(struct anyrdma_group *group, const struct anyrdma_connection *request)
{
    void **link = &group->first_request;

    while (*link && *link != request)
        link = &((struct anyrdma_connection *)*link)->context;
    if (*link)
        anyrdma_connection_destroy(unlink_request(group, link));
}

static void on_event(struct anyrdma_group *group, struct anyrdma_connection *connection, int event)
{
    const struct ibv_qp *qp = connection->pairing.qp;
    struct anyrdma_channel *channel = qp ? ar_group_find(group, qp->qp_num) : NULL;

    if (event == ANYRDMA_SCM_REQUEST)
        queue_request(group, connection);
    else if (!channel || channel->connection != connection)
        forget_request(group, connection);
    else if (channel->ended)
        return;
    else if (event == ANYRDMA_SCM_ESTABLISHED)
        on_established(channel);
    else
        on_ended(channel);
}

void ar_group_check_sockets(struct anyrdma_group *group)
{
    for (int i = 0; i < MAX_EVENTS_AT_ONCE; i++) {
        struct anyrdma_connection *connection;
        const int event = anyrdma_scm_next_event(group->scm, 0, &connection);

        if (event < 0) {
            if (event != -EAGAIN)
                ar_group_break(group);
            return;
        }
        on_event(group, connection, event);
    }
}

void ar_channel_hang_up(struct anyrdma_channel *channel)
{
    struct anyrdma_connection *connection = channel->connection;

    if (connection->state != AR_CONNECTION_ENDED)
        ar_group_check_sockets(channel->group);
    if (connection->state == AR_CONNECTION_ESTABLISHED) {
        anyrdma_connection_disconnect(connection, &channel->blame, sizeof(channel->blame));
    } else if (connection->state != AR_CONNECTION_ENDED) {
        ar_connection_refuse(connection, channel->blame == AR_FLOW_BLAMES_PEER
                                             ? ANYRDMA_REJECT_MALFORMED
                                             : ANYRDMA_REJECT_DEVICE);
        channel->connection = NULL;
    } else if (connection->events) {
        on_ended(channel); /* its turn had not come */
    }
}

void ar_channel_say_goodbye(struct anyrdma_channel *channel)
{
    uint8_t bytes[AR_FLOW_CLOSE_SIZE];

    ar_bytes_put(&(uint8_t *){bytes}, sizeof(bytes), channel->arrived);
    anyrdma_connection_disconnect(channel->connection, bytes, sizeof(bytes));
}
