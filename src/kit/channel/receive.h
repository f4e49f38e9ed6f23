/* A channel's receiving half: the inbox, fetching what is offered, and setting messages aside. */
#pragma once

#include "kit/channel/send.h"

void ar_channel_post_receive(struct anyrdma_channel *channel, struct anyrdma_buffer *buffer);
void ar_channel_on_receive(struct anyrdma_channel *channel, const struct ibv_wc *wc);
/* Posts reads for the offers in the inbox, as far as there is room. */
void ar_channel_fetch(struct anyrdma_channel *channel);
void ar_channel_on_fetched(struct anyrdma_channel *channel);
int ar_channel_set_aside(struct anyrdma_channel *channel);
void ar_channel_lend_aside(struct anyrdma_channel *channel, const void **data, size_t *length);
void ar_channel_drop_incoming(struct anyrdma_channel *channel);

AR_INLINE const void *ar_incoming_bytes(const struct ar_incoming *message)
{
    return message->region ? message->region->data : message->buffer->data;
}

AR_INLINE struct ar_incoming *ar_channel_inbox_take(struct anyrdma_channel *channel)
{
    struct ar_incoming *message = ar_channel_incoming(channel, channel->inbox_head++);

    if (message->region)
        channel->fetch_bytes -= message->offer.length;
    return message;
}

AR_INLINE void ar_channel_recycle(struct anyrdma_channel *channel, struct ar_incoming *message)
{
    if (message->region)
        ar_mr_cache_put(&channel->cache, message->region);
    ar_channel_post_receive(channel, message->buffer);
    channel->flow.owed++;
    message->region = NULL;
    message->buffer = NULL;
}

/* Posts whatever waits for room, credits or memory. */
AR_INLINE void ar_channel_pump(struct anyrdma_channel *channel)
{
    if (channel->unrequested)
        ar_channel_fetch(channel);
    if (!ar_list_empty(&channel->backlog))
        ar_channel_push_backlog(channel);
    if (ar_flow_wants_update(&channel->flow))
        ar_channel_send_update(channel);
}
