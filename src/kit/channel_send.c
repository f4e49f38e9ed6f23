/* A channel's outward half: the send queue, the backlog and offers. */
#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kit/channel.h"

/* Besides the bytes, these bound the heap and the registrations that a backlog takes. */
#define MAX_BACKLOG_MESSAGES 1024
#define MAX_BACKLOG_OFFERS 32

AR_INLINE void post(struct anyrdma_channel *channel, struct ibv_send_wr *request,
                    struct ar_send_slot slot)
{
    const uint64_t number = channel->posted + 1;
    struct ibv_send_wr *refused;

    /* An occasional completion retires all the requests before it. */
    if (number - channel->last_signalled >= channel->slot_count / 4)
        request->send_flags |= IBV_SEND_SIGNALED;
    request->wr_id = number << 1 | AR_SEND_TAG;

    const int status = ibv_post_send(channel->qp, request, &refused);

    if (ar_unlikely(status)) {
        ar_set_system_message(status, "cannot post a request");
        ar_channel_break(channel, -EIO);
        return;
    }
    channel->slots[number & (channel->slot_count - 1)] = slot;
    channel->posted = number;
    if (request->send_flags & IBV_SEND_SIGNALED)
        channel->last_signalled = number;
}

void ar_channel_post(struct anyrdma_channel *channel, struct ibv_send_wr *request,
                     struct ar_send_slot slot)
{
    post(channel, request, slot);
}

void ar_channel_retire(struct anyrdma_channel *channel, uint64_t number)
{
    while (channel->retired < number) {
        const struct ar_send_slot *slot =
            &channel->slots[++channel->retired & (channel->slot_count - 1)];

        if (slot->buffer) {
            anyrdma_pool_put(channel->pool, slot->buffer);
            channel->spare_buffers++;
        }
        channel->reads -= slot->is_read;
        if (slot->ends_fetch)
            ar_channel_on_fetched(channel);
    }
}

/* The header travels as immediate data, so the payload needs no room made in front of it. */
AR_INLINE void transmit(struct anyrdma_channel *channel, enum ar_flow_kind kind, const void *bytes,
                        size_t length)
{
    struct ibv_sge piece = {.addr = (uintptr_t)bytes, .length = (uint32_t)length};
    struct ar_send_slot slot = {0};
    struct ibv_send_wr request;

    /* Field by field: clearing the unions that a send does not use shows in the latency. */
    request.next = NULL;
    request.sg_list = &piece;
    request.num_sge = length != 0;
    request.opcode = IBV_WR_SEND_WITH_IMM;
    request.send_flags = length ? IBV_SEND_INLINE : 0;
    request.imm_data = htobe32(ar_flow_send(&channel->flow, kind));
    if (length > channel->max_inline) {
        anyrdma_pool_get(channel->pool, &slot.buffer); /* spare_buffers vouches for it */
        channel->spare_buffers--;
        piece.addr = (uintptr_t)memcpy(slot.buffer->data, bytes, length);
        piece.lkey = slot.buffer->lkey;
        request.send_flags = IBV_SEND_SIGNALED;
    }
    if (kind != AR_FLOW_UPDATE)
        channel->last_message = channel->posted + 1;
    post(channel, &request, slot);
}

AR_INLINE bool can_transmit(const struct anyrdma_channel *channel, size_t length)
{
    return channel->flow.credits && ar_channel_can_post(channel) &&
           (length <= channel->max_inline || channel->spare_buffers);
}

void ar_channel_send_update(struct anyrdma_channel *channel)
{
    if (!ar_channel_can_post(channel))
        return;
    transmit(channel, AR_FLOW_UPDATE, NULL, 0);
    channel->stats.credit_updates++;
}

/* An empty write completes once all before it have, and takes no receive at the peer. */
void ar_channel_request_receipt(struct anyrdma_channel *channel)
{
    struct ibv_send_wr request = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};

    if (channel->last_signalled < channel->last_message && ar_list_empty(&channel->backlog) &&
        ar_channel_can_post(channel))
        post(channel, &request, (struct ar_send_slot){0});
}

static void discard(struct anyrdma_channel *channel, struct ar_outgoing *message)
{
    const bool is_loan = message->kind == AR_FLOW_OFFER && !message->block;

    channel->backlog_count--;
    channel->backlog_bytes -= is_loan ? 0 : message->offer.length;
    channel->offer_count -= message->kind == AR_FLOW_OFFER;
    channel->loans -= is_loan;
    ar_blocks_put(&channel->blocks, message->block);
    ar_list_remove(&message->node);
    free(message);
}

void ar_channel_push_backlog(struct anyrdma_channel *channel)
{
    ar_list_for_each(struct ar_outgoing, message, &channel->backlog, node) {
        uint8_t offer[AR_FLOW_OFFER_SIZE];
        const bool is_offer = message->kind == AR_FLOW_OFFER;
        const size_t length = is_offer ? sizeof(offer) : message->offer.length;

        if (!can_transmit(channel, length))
            return;
        if (is_offer)
            ar_flow_encode_offer(&message->offer, offer);
        transmit(channel, message->kind, is_offer ? offer : message->bytes, length);
        if (is_offer) {
            ar_list_remove(&message->node);
            ar_list_append(&channel->offered, &message->node);
        } else {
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

/* Until the peer's hello is in, nobody knows how a message would have to travel. */
bool ar_channel_is_writable(const struct anyrdma_channel *channel)
{
    return channel->backlog_bytes < channel->options.max_backlog_bytes &&
           channel->backlog_count < MAX_BACKLOG_MESSAGES &&
           channel->offer_count < MAX_BACKLOG_OFFERS && channel->flow.peer.window &&
           !channel->error;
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

/* Returns NULL if there is no memory. */
static struct ar_outgoing *create_outgoing(enum ar_flow_kind kind, size_t length)
{
    struct ar_outgoing *message = malloc(sizeof(*message) + (kind == AR_FLOW_DATA ? length : 0));

    if (message)
        *message = (struct ar_outgoing){.kind = kind, .offer.length = length};
    else
        ar_set_message("no memory for the backlog");
    return message;
}

static int enqueue(struct anyrdma_channel *channel, struct ar_outgoing *message, bool is_loan)
{
    const size_t length = message->offer.length;

    ar_list_append(&channel->backlog, &message->node);
    channel->backlog_count++;
    channel->backlog_bytes += is_loan ? 0 : length;
    channel->offer_count += message->kind == AR_FLOW_OFFER;
    channel->loans += is_loan;
    channel->stats.rendezvous_messages += message->kind == AR_FLOW_OFFER;
    ar_channel_push_backlog(channel);
    channel->stats.backlogged_messages += !ar_list_empty(&channel->backlog);
    return count_sent(channel, length);
}

static int enqueue_copy(struct anyrdma_channel *channel, const void *data, size_t length)
{
    const bool eager = length <= channel->stats.eager_limit;
    struct ar_outgoing *message = create_outgoing(eager ? AR_FLOW_DATA : AR_FLOW_OFFER, length);

    if (!message)
        return -ENOMEM;
    if (!eager) {
        if (ar_blocks_get(&channel->blocks, length, &message->block)) {
            free(message);
            return -ENOMEM;
        }
        message->offer.address = (uintptr_t)message->block->region.data;
        message->offer.rkey = message->block->region.mr->rkey;
    }
    if (length)
        memcpy(eager ? message->bytes : message->block->region.data, data, length);
    return enqueue(channel, message, false);
}

AR_INLINE bool can_send_at_once(const struct anyrdma_channel *channel, size_t length)
{
    return length <= channel->stats.eager_limit && length <= channel->flow.peer.max_message_size &&
           ar_list_empty(&channel->backlog) && can_transmit(channel, length);
}

int anyrdma_channel_send(struct anyrdma_channel *channel, const void *data, size_t length,
                         int timeout_ms)
{
    if (ar_unlikely(!can_send_at_once(channel, length))) {
        const int status = make_room(channel, length, timeout_ms);

        if (status)
            return status;
        if (!can_send_at_once(channel, length))
            return enqueue_copy(channel, data, length);
    }
    transmit(channel, AR_FLOW_DATA, data, length);
    return count_sent(channel, length);
}

int anyrdma_channel_send_registered(struct anyrdma_channel *channel, const void *data,
                                    size_t length, uint32_t rkey, int timeout_ms)
{
    if (!length)
        return ar_fail(EINVAL, "an empty message cannot be sent from registered memory");

    const int status = make_room(channel, length, timeout_ms);

    if (status)
        return status;

    struct ar_outgoing *message = create_outgoing(AR_FLOW_OFFER, length);

    if (!message)
        return -ENOMEM;
    message->offer.address = (uintptr_t)data;
    message->offer.rkey = rkey;
    return enqueue(channel, message, true);
}

size_t anyrdma_channel_loans(const struct anyrdma_channel *channel)
{
    return channel->loans;
}
