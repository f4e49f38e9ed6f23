#include "kit/channel/send.h"

#include <stdlib.h>

/* Besides the bytes, these bound the heap and the registrations that a backlog takes. */
#define MAX_BACKLOG_MESSAGES 1024
#define MAX_BACKLOG_OFFERS 32

void ar_channel_send_update(struct anyrdma_channel *channel)
{
    if (!ar_channel_can_post(channel))
        return;
    ar_channel_transmit(channel, AR_FLOW_UPDATE, NULL, 0);
    channel->stats.credit_updates++;
}

/* A signalled empty write completes after all earlier sends, and takes no receive at the peer. */
void ar_channel_request_receipt(struct anyrdma_channel *channel)
{
    struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};

    if (channel->last_signalled < channel->last_message && ar_list_empty(&channel->backlog) &&
        ar_channel_can_post(channel))
        ar_channel_post(channel, &wr, (struct ar_send_slot){0});
}

static void discard(struct anyrdma_channel *channel, struct ar_outgoing *message)
{
    const bool is_loan = message->is_offer && !message->region;

    channel->backlog_count--;
    channel->backlog_bytes -= is_loan ? 0 : message->offer.length;
    channel->offer_count -= message->is_offer;
    channel->loans -= is_loan;
    ar_mr_cache_put(&channel->cache, message->region);
    ar_list_remove(&message->node);
    free(message);
}

void ar_channel_push_backlog(struct anyrdma_channel *channel)
{
    ar_list_for_each(struct ar_outgoing, message, &channel->backlog, node) {
        uint8_t offer[AR_FLOW_OFFER_SIZE];

        if (!ar_channel_can_transmit(channel,
                                     message->is_offer ? sizeof(offer) : message->offer.length))
            return;
        if (message->is_offer) {
            ar_flow_encode_offer(&message->offer, offer);
            ar_channel_transmit(channel, AR_FLOW_OFFER, offer, sizeof(offer));
            ar_list_remove(&message->node);
            ar_list_append(&channel->offered, &message->node);
        } else {
            ar_channel_transmit(channel, AR_FLOW_DATA, message->bytes, message->offer.length);
            discard(channel, message);
        }
    }
}

void ar_channel_finish_offers(struct anyrdma_channel *channel, size_t count)
{
    ar_list_for_each(struct ar_outgoing, message, &channel->offered, node) {
        if (!count--)
            return;
        discard(channel, message);
    }
}

void ar_channel_drop_outgoing(struct anyrdma_channel *channel)
{
    ar_list_splice(&channel->offered, &channel->backlog);
    ar_channel_finish_offers(channel, SIZE_MAX);
}

/* Not before the peer's hello, whose buffer size decides how a message travels. */
bool ar_channel_is_writable(const struct anyrdma_channel *channel)
{
    return channel->backlog_bytes < channel->options.max_backlog_bytes &&
           channel->backlog_count < MAX_BACKLOG_MESSAGES &&
           channel->offer_count < MAX_BACKLOG_OFFERS && channel->flow.peer.window &&
           !channel->error;
}

int ar_channel_enqueue(struct anyrdma_channel *channel, const void *data, size_t length,
                       const uint32_t *loan_rkey)
{
    const bool is_offer = loan_rkey || length > channel->stats.eager_limit;
    struct ar_outgoing *message = malloc(sizeof(*message) + (is_offer ? 0 : length));

    if (!message)
        return ar_fail(ENOMEM, "no memory for the backlog");
    *message = (struct ar_outgoing){.is_offer = is_offer,
                                    .offer = {(uintptr_t)data, length, loan_rkey ? *loan_rkey : 0}};
    if (is_offer && !loan_rkey) {
        if (ar_mr_cache_get(&channel->cache, length, &message->region)) {
            free(message);
            return -ENOMEM;
        }
        message->offer.address = (uintptr_t)memcpy(message->region->data, data, length);
        message->offer.rkey = message->region->mr->rkey;
    } else if (!is_offer && length) {
        memcpy(message->bytes, data, length);
    }
    ar_list_append(&channel->backlog, &message->node);
    channel->backlog_count++;
    channel->backlog_bytes += loan_rkey ? 0 : length;
    channel->offer_count += is_offer;
    channel->loans += loan_rkey != NULL;
    channel->stats.rendezvous_messages += is_offer;
    ar_channel_push_backlog(channel);
    channel->stats.backlogged_messages += !ar_list_empty(&channel->backlog);
    return 0;
}
