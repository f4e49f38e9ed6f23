/* A channel's inbox: what arrives, what is lent to the program, and what is set aside. */
#pragma once

#include <stdlib.h>

#include "kit/channel/backlog.h"
#include "kit/channel/fetch.h"

/* Takes over the buffer of a receive that succeeded. */
void ar_channel_on_receive(struct anyrdma_channel *channel, struct anyrdma_buffer *buffer,
                           const struct ibv_wc *wc);
int ar_channel_set_aside(struct anyrdma_channel *channel);
void ar_channel_lend_aside(struct anyrdma_channel *channel, const void **data, size_t *length);

/* The device must be done with the messages that were being fetched. */
void ar_channel_drop_incoming(struct anyrdma_channel *channel);

AR_INLINE struct ar_incoming *ar_channel_inbox_take(struct anyrdma_channel *channel)
{
    struct ar_incoming *message = ar_channel_incoming(channel, channel->inbox_head++);

    if (message->storage == AR_STORED_IN_REGION)
        channel->fetch_bytes -= message->offer.length;
    return message;
}

/* Frees a message's memory, and owes the peer its credit. */
AR_INLINE void ar_channel_recycle(struct anyrdma_channel *channel, struct ar_incoming *message)
{
    struct anyrdma_group *group = channel->group;

    if (message->storage == AR_STORED_IN_BUFFER && group->srq)
        ar_group_unhold_buffer(group, message->buffer);
    else if (message->storage == AR_STORED_IN_BUFFER)
        ar_channel_post_receive(channel, message->buffer);
    else if (message->storage == AR_STORED_IN_REGION)
        ar_mr_cache_put(&group->cache, message->region);
    else if (message->storage == AR_STORED_ON_HEAP)
        free(message->data);
    message->storage = AR_STORED_NOWHERE;
    channel->flow.owed++;
}

/* Posts whatever waits for room, credits or memory. */
AR_INLINE void ar_channel_pump(struct anyrdma_channel *channel)
{
    if (!ar_list_empty(&channel->finished))
        ar_channel_revoke(channel);
    if (channel->unrequested)
        ar_channel_fetch(channel);
    if (!ar_list_empty(&channel->backlog))
        ar_channel_push_backlog(channel);
    if (ar_flow_wants_update(&channel->flow))
        ar_channel_send_update(channel);
}
