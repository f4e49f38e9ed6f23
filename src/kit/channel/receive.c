#include "kit/channel/receive.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAX_READS 8                     /* so that sends find room between them */
#define FETCH_AHEAD (UINT64_C(2) << 20) /* no further offer is started past this many bytes */
#define ASIDE_OVERHEAD 64               /* so that empty messages count too */

void ar_channel_post_receive(struct anyrdma_channel *channel, struct anyrdma_buffer *buffer)
{
    struct ibv_sge sge = {(uintptr_t)buffer->data, buffer->capacity, buffer->lkey};
    struct ibv_recv_wr wr = {.wr_id = (uintptr_t)buffer, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad_wr;
    const int status = channel->error ? 0 : ibv_post_recv(channel->qp, &wr, &bad_wr);

    if (ar_unlikely(status)) {
        ar_set_error(status, "cannot post a receive: %m");
        ar_channel_break(channel, -EIO);
    }
}

void ar_channel_on_receive(struct anyrdma_channel *channel, const struct ibv_wc *wc)
{
    struct anyrdma_buffer *buffer = (struct anyrdma_buffer *)(uintptr_t)wc->wr_id;
    const bool has_header = wc->opcode == IBV_WC_RECV && wc->wc_flags & IBV_WC_WITH_IMM;
    struct ar_flow_arrival arrival;

    if (ar_unlikely(channel->protocol_error))
        return;
    if (ar_unlikely(ar_flow_receive(&channel->flow, has_header ? be32toh(wc->imm_data) : 0,
                                    buffer->data, wc->byte_len, &arrival))) {
        channel->protocol_error = true;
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
        *message =
            (struct ar_incoming){.buffer = buffer, .offer.length = wc->byte_len, .complete = true};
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
    struct ibv_sge sge = {
        .addr = (uintptr_t)message->region->data + message->requested,
        .length = ar_min(message->offer.length - message->requested, channel->read_size),
        .lkey = message->region->mr->lkey,
    };
    struct ibv_send_wr wr = {
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_READ,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {message->offer.address + message->requested, message->offer.rkey},
    };

    message->requested += sge.length;

    const bool last = message->requested == message->offer.length;

    channel->reads++;
    channel->next_request += last;
    channel->unrequested -= last;
    ar_channel_post(channel, &wr, (struct ar_send_slot){.is_read = true, .ends_fetch = last});
}

void ar_channel_fetch(struct anyrdma_channel *channel)
{
    while (channel->unrequested && channel->reads < MAX_READS && ar_channel_can_post(channel)) {
        struct ar_incoming *message = seek_offer(channel, &channel->next_request);

        if (!message->region) {
            if (channel->fetch_bytes >= FETCH_AHEAD)
                return;
            channel->short_of_memory =
                ar_mr_cache_get(&channel->cache, message->offer.length, &message->region) != 0;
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
    memcpy(copy->bytes, ar_incoming_bytes(message), length);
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
            ar_channel_recycle(channel, ar_channel_inbox_take(channel));
    }
    ar_channel_pump(channel);
    return status;
}

void ar_channel_drop_incoming(struct anyrdma_channel *channel)
{
    ar_mr_cache_put(&channel->cache, channel->lent.region);
    while (channel->inbox_head != channel->inbox_tail)
        ar_mr_cache_put(&channel->cache, ar_channel_inbox_take(channel)->region);
    free(channel->lent_aside);
    ar_list_for_each(struct ar_set_aside, copy, &channel->aside, node)
        free(copy);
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
