/* A channel's inward half: the inbox, fetching what is offered, and setting messages aside. */
#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kit/channel.h"

#define MAX_READS 8                     /* so that sends find room between them */
#define FETCH_AHEAD (UINT64_C(2) << 20) /* no further offer is started past this many bytes */
#define ASIDE_OVERHEAD 64               /* so that empty messages count too */

void ar_channel_post_receive(struct anyrdma_channel *channel, struct anyrdma_buffer *buffer)
{
    struct ibv_sge piece = {(uintptr_t)buffer->data, buffer->capacity, buffer->lkey};
    struct ibv_recv_wr request = {.wr_id = (uintptr_t)buffer, .sg_list = &piece, .num_sge = 1};
    struct ibv_recv_wr *refused;
    const int status = channel->error ? 0 : ibv_post_recv(channel->qp, &request, &refused);

    if (ar_unlikely(status)) {
        ar_set_system_message(status, "cannot post a receive");
        ar_channel_break(channel, -EIO);
    }
}

void ar_channel_on_receive(struct anyrdma_channel *channel, const struct ibv_wc *completion)
{
    struct anyrdma_buffer *buffer = (struct anyrdma_buffer *)(uintptr_t)completion->wr_id;
    const bool has_header =
        completion->opcode == IBV_WC_RECV && completion->wc_flags & IBV_WC_WITH_IMM;
    struct ar_flow_arrival arrival;

    if (ar_unlikely(channel->garbled))
        return;
    if (ar_unlikely(ar_flow_receive(&channel->flow, has_header ? be32toh(completion->imm_data) : 0,
                                    buffer->data, completion->byte_len, &arrival))) {
        channel->garbled = true;
        ar_channel_break(channel, -EPROTO);
        return;
    }
    if (arrival.fetched)
        ar_channel_finish_offers(channel, arrival.fetched);
    if (arrival.kind == AR_FLOW_UPDATE) {
        ar_channel_post_receive(channel, buffer);
        return;
    }

    struct ar_incoming *message = ar_channel_incoming(channel, channel->inbox_tail++);

    if (arrival.kind == AR_FLOW_DATA) {
        *message = (struct ar_incoming){
            .buffer = buffer, .offer.length = completion->byte_len, .complete = true};
        channel->arrived++;
    } else {
        *message = (struct ar_incoming){.buffer = buffer, .offer = arrival.offer, .is_offer = true};
        channel->unrequested++;
    }
}

/* Moves `cursor` on to the inbox's next offer, which must exist. */
static struct ar_incoming *seek_offer(const struct anyrdma_channel *channel, uint64_t *cursor)
{
    *cursor = ar_max(*cursor, channel->inbox_head);
    while (!ar_channel_incoming(channel, *cursor)->is_offer)
        ++*cursor;
    return ar_channel_incoming(channel, *cursor);
}

static void post_read(struct anyrdma_channel *channel, struct ar_incoming *message)
{
    const struct ar_region *region = &message->block->region;
    struct ibv_sge piece = {
        .addr = (uintptr_t)region->data + message->requested,
        .length = ar_min(message->offer.length - message->requested, channel->read_size),
        .lkey = region->mr->lkey,
    };
    struct ibv_send_wr request = {
        .sg_list = &piece,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_READ,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {message->offer.address + message->requested, message->offer.rkey},
    };

    message->requested += piece.length;

    const bool last = message->requested == message->offer.length;

    channel->reads++;
    channel->next_request += last;
    channel->unrequested -= last;
    ar_channel_post(channel, &request, (struct ar_send_slot){.is_read = true, .ends_fetch = last});
}

void ar_channel_fetch(struct anyrdma_channel *channel)
{
    while (channel->unrequested && channel->reads < MAX_READS && ar_channel_can_post(channel)) {
        struct ar_incoming *message = seek_offer(channel, &channel->next_request);

        if (!message->block) {
            if (channel->fetch_bytes >= FETCH_AHEAD)
                return;
            channel->short_of_memory =
                ar_blocks_get(&channel->blocks, message->offer.length, &message->block) != 0;
            if (channel->short_of_memory)
                return;
            channel->fetch_bytes += message->offer.length;
        }
        post_read(channel, message);
    }
}

void ar_channel_on_fetched(struct anyrdma_channel *channel)
{
    seek_offer(channel, &channel->next_fetched)->complete = true;
    channel->next_fetched++;
    channel->flow.owed_fetches++;
    channel->arrived++;
}

AR_INLINE const void *bytes_of(const struct ar_incoming *message)
{
    return message->block ? message->block->region.data : message->buffer->data;
}

AR_INLINE struct ar_incoming *take_from_inbox(struct anyrdma_channel *channel)
{
    struct ar_incoming *message = ar_channel_incoming(channel, channel->inbox_head++);

    if (message->block)
        channel->fetch_bytes -= message->offer.length;
    return message;
}

AR_INLINE void recycle(struct anyrdma_channel *channel, struct ar_incoming *message)
{
    if (message->block)
        ar_blocks_put(&channel->blocks, message->block);
    ar_channel_post_receive(channel, message->buffer);
    channel->flow.owed++;
    message->block = NULL;
    message->buffer = NULL;
}

static int copy_aside(struct anyrdma_channel *channel, const struct ar_incoming *message)
{
    const size_t length = message->offer.length;

    if (channel->aside_bytes >= channel->options.max_unread_bytes)
        return ar_fail(ENOBUFS,
                       "%" PRIu64 " bytes wait to be received, and the peer may be stuck "
                       "until they are",
                       channel->aside_bytes);

    struct ar_set_aside *copy = malloc(sizeof(*copy) + length);

    if (!copy)
        return ar_fail(ENOMEM, "no memory to set a message of %zu bytes aside", length);
    copy->length = length;
    memcpy(copy->bytes, bytes_of(message), length);
    ar_list_append(&channel->aside, &copy->node);
    channel->aside_bytes += length + ASIDE_OVERHEAD;
    return 0;
}

int ar_channel_set_aside(struct anyrdma_channel *channel)
{
    int status = 0;

    while (!status && ar_channel_inbox_is_ready(channel)) {
        if (!channel->closing)
            status = copy_aside(channel, ar_channel_incoming(channel, channel->inbox_head));
        if (!status)
            recycle(channel, take_from_inbox(channel));
    }
    ar_channel_pump(channel);
    return status;
}

void ar_channel_drop_incoming(struct anyrdma_channel *channel)
{
    ar_blocks_put(&channel->blocks, channel->lent.block);
    while (channel->inbox_head != channel->inbox_tail)
        ar_blocks_put(&channel->blocks, take_from_inbox(channel)->block);
    free(channel->lent_aside);
    ar_list_for_each(struct ar_set_aside, copy, &channel->aside, node)
        free(copy);
}

static void lend_aside(struct anyrdma_channel *channel, const void **data, size_t *length)
{
    struct ar_set_aside *copy = ar_list_first(&channel->aside, struct ar_set_aside, node);

    ar_list_remove(&copy->node);
    channel->aside_bytes -= copy->length + ASIDE_OVERHEAD;
    channel->lent_aside = copy;
    *data = copy->bytes;
    *length = copy->length;
}

int anyrdma_channel_receive(struct anyrdma_channel *channel, const void **data, size_t *length,
                            int timeout_ms)
{
    if (channel->lent.buffer) {
        recycle(channel, &channel->lent);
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
        const struct ar_incoming *message = take_from_inbox(channel);

        channel->lent.buffer = message->buffer;
        channel->lent.block = message->block;
        *data = bytes_of(message);
        *length = message->offer.length;
        /* The next offer may have been waiting for this one to leave the inbox. */
        if (channel->unrequested)
            ar_channel_fetch(channel);
    } else {
        lend_aside(channel, data, length);
    }
    channel->stats.received_messages++;
    channel->stats.received_bytes += *length;
    return 0;
}
