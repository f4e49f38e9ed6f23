#include "kit/channel/receive.h"

#include <inttypes.h>

#define ASIDE_OVERHEAD 64 /* so that empty messages count too */

/* The SRQ gets its buffer back, so that messages which nobody reads cannot drain it. */
AR_COLD static bool move_to_heap(struct anyrdma_channel *channel, struct ar_incoming *message)
{
    uint8_t *copy = malloc(message->offer.length ?: 1);

    if (!copy) {
        channel->protocol_error = true; /* no later message may take this one's place */
        ar_channel_break(channel, ar_fail(ENOMEM, "no memory for a message that has arrived"),
                         AR_FLOW_BLAMES_ITSELF);
        return false;
    }
    message->data = memcpy(copy, message->data, message->offer.length);
    message->storage = AR_STORED_ON_HEAP;
    channel->group->copied_messages++;
    return true;
}

AR_INLINE void on_data(struct anyrdma_channel *channel, struct anyrdma_buffer *buffer,
                       size_t length)
{
    struct anyrdma_group *group = channel->group;
    struct ar_incoming *message = ar_channel_incoming(channel, channel->inbox_tail);
    bool kept = true;

    *message = (struct ar_incoming){
        .data = buffer->data,
        .buffer = buffer,
        .offer.length = length,
        .storage = AR_STORED_IN_BUFFER,
        .complete = true,
    };
    if (group->srq) {
        struct anyrdma_buffer *substitute = ar_group_hold_buffer(group);

        kept = substitute || move_to_heap(channel, message);
        ar_group_post_receive(group, substitute ? substitute : buffer);
    }
    channel->inbox_tail += kept;
    channel->arrived += kept;
}

static void on_offer(struct anyrdma_channel *channel, const struct ar_flow_offer *offer)
{
    struct ar_incoming *message = ar_channel_incoming(channel, channel->inbox_tail++);

    *message = (struct ar_incoming){.offer = *offer};
    channel->unrequested++;
    if (offer->pushed)
        channel->pushed = message;
}

void ar_channel_on_receive(struct anyrdma_channel *channel, struct anyrdma_buffer *buffer,
                           const struct ibv_wc *wc)
{
    const bool has_header = wc->opcode == IBV_WC_RECV && wc->wc_flags & IBV_WC_WITH_IMM;
    struct ar_flow_arrival arrival;

    if (ar_unlikely(channel->protocol_error || channel->ended)) {
        ar_channel_post_receive(channel, buffer);
        return;
    }
    if (ar_unlikely(ar_flow_receive(&channel->flow, has_header ? be32toh(wc->imm_data) : 0,
                                    buffer->data, wc->byte_len, &arrival))) {
        ar_channel_distrust(channel);
        ar_channel_post_receive(channel, buffer);
        return;
    }
    if (arrival.fetched)
        ar_channel_finish_offers(channel, arrival.fetched);
    if (ar_likely(arrival.kind == AR_FLOW_DATA && !channel->pushed)) {
        on_data(channel, buffer, wc->byte_len);
        return;
    }
    if (arrival.kind != AR_FLOW_UPDATE && channel->pushed)
        ar_channel_on_piece(channel, arrival.kind, buffer->data, wc->byte_len);
    else if (arrival.kind == AR_FLOW_OFFER)
        on_offer(channel, &arrival.offer);
    ar_channel_post_receive(channel, buffer);
}

static int check_room_aside(const struct anyrdma_channel *channel)
{
    if (channel->closing || channel->aside_bytes < channel->options.max_unread_bytes)
        return 0;
    return ar_fail(
        ENOBUFS, "%" PRIu64 " bytes wait to be received, and the peer may be stuck until they are",
        channel->aside_bytes);
}

static int copy_aside(struct anyrdma_channel *channel, const struct ar_incoming *message)
{
    const size_t length = message->offer.length;
    struct ar_set_aside *copy = malloc(sizeof(*copy) + length);

    if (!copy)
        return ar_fail(ENOMEM, "no memory to set a message of %zu bytes aside", length);
    copy->length = length;
    memcpy(copy->bytes, message->data, length);
    ar_list_append(&channel->aside, &copy->node);
    channel->aside_bytes += length + ASIDE_OVERHEAD;
    return 0;
}

int ar_channel_set_aside(struct anyrdma_channel *channel)
{
    int status = 0;

    while (!status && ar_channel_inbox_is_ready(channel)) {
        status = check_room_aside(channel);
        if (!status && !channel->closing)
            status = copy_aside(channel, ar_channel_oldest(channel));
        if (!status)
            ar_channel_recycle(channel, ar_channel_inbox_take(channel));
    }
    if (!status && ar_channel_awaits_demand(channel)) {
        status = check_room_aside(channel);
        ar_channel_oldest(channel)->wanted = !status;
    }
    ar_channel_pump(channel);
    return status;
}

void ar_channel_drop_incoming(struct anyrdma_channel *channel)
{
    ar_channel_recycle(channel, &channel->lent);
    while (channel->inbox_head != channel->inbox_tail)
        ar_channel_recycle(channel, ar_channel_inbox_take(channel));
    free(channel->lent_aside);
    channel->lent_aside = NULL;
    ar_list_for_each(struct ar_set_aside, copy, &channel->aside, node)
        free(copy);
    ar_list_init(&channel->aside);
}

void ar_channel_lend_aside(struct anyrdma_channel *channel, const void **data, size_t *length)
{
    struct ar_set_aside *copy = ar_list_first(&channel->aside, struct ar_set_aside, node);

    ar_list_remove(&copy->node);
    channel->aside_bytes -= copy->length + ASIDE_OVERHEAD;
    channel->lent_aside = copy;
    *data = copy->bytes;
    *length = copy->length;
}
