#include "kit/channel/backlog.h"

#include <inttypes.h>
#include <stdlib.h>

/* Besides the bytes, these bound the heap and the registrations that a backlog takes. */
#define MAX_BACKLOG_MESSAGES 1024
#define MAX_BACKLOG_OFFERS 32

static void free_message(struct anyrdma_group *group, struct ar_outgoing *message)
{
    if (message->window && message->bound)
        ar_window_destroy(message->window);
    else if (message->window)
        ar_windows_put(&group->windows, message->window);
    if (message->buffer)
        ar_group_unhold_buffer(group, message->buffer);
    ar_mr_cache_put(&group->cache, message->region);
    free(message);
}

static void discard(struct anyrdma_channel *channel, struct ar_outgoing *message)
{
    channel->backlog_bytes -= message->is_loan ? 0 : message->offer.length;
    channel->offer_count -= message->is_offer;
    channel->loans -= message->is_loan;
    ar_list_remove(&message->node);
    free_message(channel->group, message);
    ar_channel_mark_ready(channel);
}

static void finish(struct anyrdma_channel *channel, struct ar_outgoing *message,
                   uint64_t last_request)
{
    message->last_request = last_request;
    channel->backlog_count--;
    ar_list_remove(&message->node);
    ar_list_append(&channel->finished, &message->node);
}

static bool send_eagerly(struct anyrdma_channel *channel, struct ar_outgoing *message)
{
    const size_t length = message->offer.length;

    if (message->buffer) {
        if (!ar_channel_has_credit(channel) || channel->send_buffers >= channel->max_send_buffers)
            return false;
        channel->group->held_buffers--;
        ar_channel_post_buffer(channel, AR_FLOW_DATA, message->buffer, length);
        message->buffer = NULL;
    } else if (!ar_channel_transmit(channel, AR_FLOW_DATA, AR_GATHER_ONE(message->bytes, length))) {
        return false;
    }
    /* A message whose post failed must go on counting as undelivered. */
    channel->backlog_count -= !channel->error;
    discard(channel, message);
    return true;
}

static bool send_offer(struct anyrdma_channel *channel, const struct ar_flow_offer *offer)
{
    uint8_t bytes[AR_FLOW_OFFER_SIZE];

    ar_flow_encode_offer(offer, bytes);
    return ar_channel_transmit(channel, AR_FLOW_OFFER, AR_GATHER_ONE(bytes, sizeof(bytes)));
}

static void open_window(struct anyrdma_channel *channel, struct ar_outgoing *message)
{
    struct ibv_send_wr wr = {
        .opcode = IBV_WR_BIND_MW,
        .bind_mw = {message->window->mw,
                    message->window->rkey,
                    {message->mr, message->offer.address, message->offer.length,
                     IBV_ACCESS_REMOTE_READ}},
    };

    message->bound = true;
    ar_channel_post(channel, &wr, (struct ar_send_slot){0});
    /* A bind names the window by its present key, which for type 2 is ours to keep up. */
    message->window->mw->rkey = message->window->rkey;
}

static bool offer_to_read(struct anyrdma_channel *channel, struct ar_outgoing *message)
{
    if (message->window && !message->bound && ar_channel_has_credit(channel))
        open_window(channel, message);
    if (!send_offer(channel, &message->offer))
        return false;
    ar_list_remove(&message->node);
    ar_list_append(&channel->offered, &message->node);
    return true;
}

static bool push_pieces(struct anyrdma_channel *channel, struct ar_outgoing *message)
{
    const uint64_t length = message->offer.length;
    /* They are sent from where they lie, so only the peer's buffers limit them. */
    const uint64_t most = ar_min(channel->flow.peer.buffer_size, channel->group->read_size);

    if (!message->announced)
        message->announced =
            send_offer(channel, &(struct ar_flow_offer){.length = length, .pushed = true});
    while (message->asked_for && ar_channel_has_credit(channel)) {
        const struct ibv_sge piece = {message->offer.address + message->pushed_bytes,
                                      ar_min(length - message->pushed_bytes, most),
                                      message->mr->lkey};
        const bool last = message->pushed_bytes + piece.length == length;

        message->pushed_bytes += piece.length;
        ar_channel_post_message(channel, AR_FLOW_DATA, piece, last ? IBV_SEND_SIGNALED : 0,
                                (struct ar_send_slot){0});
        if (last && !channel->error) {
            finish(channel, message, channel->posted);
            return true;
        }
    }
    return false;
}

void ar_channel_push_backlog(struct anyrdma_channel *channel)
{
    ar_list_for_each(struct ar_outgoing, message, &channel->backlog, node) {
        const bool gone = !message->is_offer      ? send_eagerly(channel, message)
                          : message->offer.pushed ? push_pieces(channel, message)
                                                  : offer_to_read(channel, message);

        if (!gone)
            return;
    }
}

void ar_channel_finish_offers(struct anyrdma_channel *channel, size_t count)
{
    ar_list_for_each(struct ar_outgoing, message, &channel->offered, node) {
        if (!count)
            return;
        count--;
        finish(channel, message, message->window ? AR_NEVER : 0);
    }
    /* The credits have been checked, so one more offer is out: that of a pushed message. */
    if (count)
        ar_list_first(&channel->backlog, struct ar_outgoing, node)->asked_for = true;
}

static void close_window(struct anyrdma_channel *channel, struct ar_outgoing *message)
{
    struct ibv_send_wr wr = {
        .opcode = IBV_WR_LOCAL_INV,
        .send_flags = IBV_SEND_SIGNALED,
        .invalidate_rkey = message->window->rkey,
    };

    ar_channel_post(channel, &wr, (struct ar_send_slot){0});
    if (!channel->error)
        message->last_request = channel->posted;
}

void ar_channel_revoke(struct anyrdma_channel *channel)
{
    bool oldest = true; /* loans come back in order */

    ar_list_for_each(struct ar_outgoing, message, &channel->finished, node) {
        if (message->last_request == AR_NEVER && ar_channel_can_post(channel))
            close_window(channel, message);
        oldest = oldest && message->last_request <= channel->retired;
        if (oldest) {
            message->bound = false;
            discard(channel, message);
        }
    }
}

void ar_channel_drop_outgoing(struct anyrdma_channel *channel)
{
    ar_list_splice(&channel->finished, &channel->offered);
    ar_list_splice(&channel->finished, &channel->backlog);
    ar_list_for_each(struct ar_outgoing, message, &channel->finished, node)
        discard(channel, message);
}

/* Not before the peer's hello, whose buffer size decides how a message travels. */
bool ar_channel_is_writable(const struct anyrdma_channel *channel)
{
    return channel->backlog_bytes < channel->options.max_backlog_bytes &&
           channel->backlog_count < MAX_BACKLOG_MESSAGES &&
           channel->offer_count < MAX_BACKLOG_OFFERS && channel->flow.peer.window &&
           !channel->error;
}

static void append(struct anyrdma_channel *channel, struct ar_outgoing *message)
{
    ar_list_append(&channel->backlog, &message->node);
    channel->backlog_count++;
    channel->backlog_bytes += message->is_loan ? 0 : message->offer.length;
    channel->offer_count += message->is_offer;
    channel->loans += message->is_loan;
    channel->stats.rendezvous_messages += message->is_offer;
    channel->stats.pushed_messages += message->offer.pushed;
    ar_channel_push_backlog(channel);
    channel->stats.backlogged_messages += !ar_list_empty(&channel->backlog);
}

static struct ar_outgoing *create(size_t length, size_t room)
{
    struct ar_outgoing *message = malloc(sizeof(*message) + room);

    if (message)
        *message = (struct ar_outgoing){.offer.length = length};
    else
        ar_set_error(ENOMEM, "no memory for the backlog");
    return message;
}

/* A message that would waste little of a buffer waits in one, and so is copied only once. */
static int enqueue_eager(struct anyrdma_channel *channel, struct ar_gather bytes)
{
    struct anyrdma_group *group = channel->group;
    struct anyrdma_buffer *buffer =
        bytes.length >= group->options.buffer_size / 4 ? ar_group_hold_buffer(group) : NULL;
    struct ar_outgoing *message = create(bytes.length, buffer ? 0 : bytes.length);

    if (!message) {
        if (buffer)
            ar_group_unhold_buffer(group, buffer);
        return -ENOMEM;
    }
    message->buffer = buffer;
    ar_gather_copy(buffer ? buffer->data : message->bytes, bytes);
    append(channel, message);
    return 0;
}

/* Through a window if one can be had, and else in pieces. */
static int choose_way(struct anyrdma_channel *channel, struct ar_outgoing *message)
{
    struct ar_windows *windows = &channel->group->windows;
    const bool fits = message->offer.length <= AR_WINDOW_MAX_LENGTH;

    message->is_offer = true;
    message->window = fits ? ar_windows_get(windows) : NULL;
    message->offer.pushed = !message->window;
    if (message->window)
        message->offer.rkey = message->window->rkey;
    if (message->window || channel->flow.peer.features & AR_FLOW_TAKES_PIECES)
        return 0;
    if (fits && windows->pd)
        return ar_fail(ENOMEM, "cannot allocate a memory window");
    return ar_fail(EMSGSIZE,
                   "this end's device has no memory window for %" PRIu64 " bytes, and the peer's "
                   "libanyrdma is too old to take them in pieces",
                   message->offer.length);
}

int ar_channel_enqueue(struct anyrdma_channel *channel, struct ar_gather bytes)
{
    if (bytes.length <= channel->stats.eager_limit)
        return enqueue_eager(channel, bytes);

    struct ar_outgoing *message = create(bytes.length, 0);

    if (!message)
        return -ENOMEM;

    const int status =
        choose_way(channel, message)
            ?: ar_mr_cache_get(&channel->group->cache, bytes.length, &message->region);

    if (status) {
        free_message(channel->group, message);
        return status;
    }
    message->mr = message->region->mr;
    message->offer.address = (uintptr_t)ar_gather_copy(message->region->data, bytes);
    append(channel, message);
    return 0;
}

int ar_channel_enqueue_loan(struct anyrdma_channel *channel, const void *data, size_t length,
                            struct ibv_mr *mr, uint32_t rkey)
{
    struct ar_outgoing *message = create(length, 0);

    if (!message)
        return -ENOMEM;
    message->is_offer = true;
    message->is_loan = true;
    message->mr = mr;
    message->offer.address = (uintptr_t)data;
    message->offer.rkey = rkey;

    const int status = mr ? choose_way(channel, message) : 0;

    if (status)
        free_message(channel->group, message);
    else
        append(channel, message);
    return status;
}
