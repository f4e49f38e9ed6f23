#include "kit/channel/fetch.h"

#define MAX_READS 8                     /* so that sends find room between them */
#define FETCH_AHEAD (UINT64_C(2) << 20) /* no further offer is started past this many bytes */

/* Moves `cursor` on to the inbox's next offer that is incomplete, which must exist. */
static struct ar_incoming *seek_offer(const struct anyrdma_channel *channel, uint64_t *cursor)
{
    *cursor = ar_max(*cursor, channel->inbox_head);
    while (ar_channel_incoming(channel, *cursor)->complete)
        ++*cursor;
    return ar_channel_incoming(channel, *cursor);
}

static void post_read(struct anyrdma_channel *channel, struct ar_incoming *message)
{
    struct ibv_sge sge = {
        .addr = (uintptr_t)message->data + message->requested,
        .length = ar_min(message->offer.length - message->requested, channel->group->read_size),
        .lkey = message->lkey,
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

/* The offer's credit goes back for the pieces to use, and the message keeps that of the last. */
static void ask_for_pieces(struct anyrdma_channel *channel)
{
    channel->next_request++;
    channel->unrequested--;
    channel->flow.owed_fetches++;
    channel->flow.owed++;
}

static bool store_in_region(struct anyrdma_channel *channel, struct ar_incoming *message)
{
    if (channel->fetch_bytes >= FETCH_AHEAD)
        return false;
    channel->short_of_memory =
        ar_mr_cache_get(&channel->group->cache, message->offer.length, &message->region) != 0;
    if (channel->short_of_memory)
        return false;
    message->storage = AR_STORED_IN_REGION;
    message->data = message->region->data;
    message->lkey = message->region->mr->lkey;
    channel->fetch_bytes += message->offer.length;
    return true;
}

static bool find_storage(struct anyrdma_channel *channel, struct ar_incoming *message)
{
    const struct ar_target *target = channel->target;

    if (target && message == ar_channel_oldest(channel) && ar_list_empty(&channel->aside)) {
        if (message->offer.length > target->capacity)
            return false;
        channel->short_of_memory = false;
        message->storage = AR_STORED_WITH_CALLER;
        message->data = target->data;
        message->lkey = target->lkey;
        return true;
    }
    if (channel->options.flags & ANYRDMA_CHANNEL_FETCH_ON_DEMAND && !message->wanted)
        return false;
    return store_in_region(channel, message);
}

void ar_channel_fetch(struct anyrdma_channel *channel)
{
    while (channel->unrequested && channel->reads < MAX_READS && channel->started &&
           ar_channel_can_post(channel)) {
        struct ar_incoming *message = seek_offer(channel, &channel->next_request);

        /* Fetches are reported in order, and asking for pieces is such a report. */
        if (message->offer.pushed && channel->reads)
            return;
        if (message->storage == AR_STORED_NOWHERE && !find_storage(channel, message))
            return;
        if (message->offer.pushed)
            ask_for_pieces(channel);
        else
            post_read(channel, message);
    }
}

void ar_channel_on_fetched(struct anyrdma_channel *channel)
{
    seek_offer(channel, &channel->next_fetched)->complete = true;
    channel->flow.owed_fetches++;
    channel->arrived++;
}

void ar_channel_on_piece(struct anyrdma_channel *channel, enum ar_flow_kind kind,
                         const uint8_t *bytes, size_t length)
{
    struct ar_incoming *message = channel->pushed;

    if (kind != AR_FLOW_DATA || message->storage == AR_STORED_NOWHERE || !length ||
        length > message->offer.length - message->requested) {
        ar_set_error(EPROTO, "the peer sent what is no piece of the message that it offered");
        ar_channel_distrust(channel);
        return;
    }
    memcpy(message->data + message->requested, bytes, length);
    message->requested += length;
    if (message->requested < message->offer.length) {
        channel->flow.owed++;
        return;
    }
    message->complete = true;
    channel->pushed = NULL;
    channel->arrived++;
}
