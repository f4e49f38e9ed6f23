/* The program's sends and receives. */
#include <inttypes.h>

#include "kit/channel/wait.h"

static int make_room(struct anyrdma_channel *channel, size_t length, int timeout_ms)
{
    ar_group_progress(channel->group);

    const int ready = ar_channel_await(
        channel, ANYRDMA_CHANNEL_WRITABLE | (timeout_ms ? AR_CHANNEL_SET_ASIDE : 0), timeout_ms);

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
        return ar_recorded_error(channel);
    channel->stats.sent_messages++;
    channel->stats.sent_bytes += length;
    /* The group has to ask for a receipt. */
    if (ar_unlikely(channel->watched & ANYRDMA_CHANNEL_FLUSHED))
        ar_channel_mark_ready(channel);
    return 0;
}

AR_INLINE bool send_at_once(struct anyrdma_channel *channel, struct ar_gather message)
{
    return message.length <= channel->stats.eager_limit &&
           message.length <= channel->flow.peer.max_message_size &&
           ar_list_empty(&channel->backlog) && ar_channel_transmit(channel, AR_FLOW_DATA, message);
}

AR_NOINLINE static int send_later(struct anyrdma_channel *channel, struct ar_gather message,
                                  int timeout_ms)
{
    int status = make_room(channel, message.length, timeout_ms);

    if (!status && !send_at_once(channel, message))
        status = ar_channel_enqueue(channel, message);
    return status ? status : count_sent(channel, message.length);
}

int anyrdma_channel_send(struct anyrdma_channel *channel, const void *data, size_t length,
                         int timeout_ms)
{
    if (ar_likely(send_at_once(channel, AR_GATHER_ONE(data, length))))
        return count_sent(channel, length);
    return send_later(channel, AR_GATHER_ONE(data, length), timeout_ms);
}

int anyrdma_channel_sendv(struct anyrdma_channel *channel, const struct iovec *pieces, size_t count,
                          int timeout_ms)
{
    struct ar_gather message = {pieces, count, 0};

    for (size_t i = 0; i < count; i++) {
        if (__builtin_add_overflow(message.length, pieces[i].iov_len, &message.length))
            return ar_fail(EMSGSIZE, "the lengths of the pieces overflow");
    }
    if (ar_likely(send_at_once(channel, message)))
        return count_sent(channel, message.length);
    return send_later(channel, message, timeout_ms);
}

static int lend(struct anyrdma_channel *channel, const void *data, size_t length, struct ibv_mr *mr,
                uint32_t rkey, int timeout_ms)
{
    if (!length)
        return ar_fail(EINVAL, "an empty message cannot be sent from registered memory");

    int status = make_room(channel, length, timeout_ms);

    if (!status)
        status = ar_channel_enqueue_loan(channel, data, length, mr, rkey);
    return status ? status : count_sent(channel, length);
}

int anyrdma_channel_lend(struct anyrdma_channel *channel, const void *data, size_t length,
                         struct ibv_mr *mr, int timeout_ms)
{
    if (!mr || mr->pd != anyrdma_port_pd(channel->group->port))
        return ar_fail(EINVAL, "a loan needs a region of the port's PD");
    if (!ar_range_within((uintptr_t)data, length, (uintptr_t)mr->addr, mr->length))
        return ar_fail(EINVAL, "the %zu bytes to lend are not all in their region", length);
    return lend(channel, data, length, mr, 0, timeout_ms);
}

int anyrdma_channel_send_registered(struct anyrdma_channel *channel, const void *data,
                                    size_t length, uint32_t rkey, int timeout_ms)
{
    return lend(channel, data, length, NULL, rkey, timeout_ms);
}

size_t anyrdma_channel_loans(const struct anyrdma_channel *channel)
{
    return channel->loans;
}

AR_INLINE void release(struct anyrdma_channel *channel)
{
    if (channel->lent.storage != AR_STORED_NOWHERE) {
        ar_channel_recycle(channel, &channel->lent);
        ar_channel_pump(channel);
    } else if (channel->lent_aside) {
        free(channel->lent_aside);
        channel->lent_aside = NULL;
    }
}

void anyrdma_channel_release(struct anyrdma_channel *channel)
{
    release(channel);
}

/* Lends the program the oldest message, which is whole. */
AR_INLINE void take(struct anyrdma_channel *channel, const void **data, size_t *length)
{
    if (ar_likely(ar_list_empty(&channel->aside))) {
        const struct ar_incoming *message = ar_channel_inbox_take(channel);

        channel->lent.data = message->data;
        channel->lent.buffer = message->buffer; /* or its region */
        channel->lent.storage = message->storage;
        *data = message->data;
        *length = message->offer.length;
        /* The next offer may have been waiting for this one to leave the inbox. */
        if (channel->unrequested)
            ar_channel_pump(channel);
    } else {
        ar_channel_lend_aside(channel, data, length);
    }
    channel->stats.received_messages++;
    channel->stats.received_bytes += *length;
}

int anyrdma_channel_receive(struct anyrdma_channel *channel, const void **data, size_t *length,
                            int timeout_ms)
{
    release(channel);
    if (!ar_channel_has_message(channel)) {
        const int ready = ar_channel_await(channel, AR_CHANNEL_DELIVERABLE, timeout_ms);

        if (ready < 0)
            return ready;
    }
    take(channel, data, length);
    return 0;
}

static size_t oldest_length(const struct anyrdma_channel *channel)
{
    if (ar_list_empty(&channel->aside))
        return ar_channel_incoming(channel, channel->inbox_head)->offer.length;
    return ar_list_first(&channel->aside, struct ar_set_aside, node)->length;
}

int anyrdma_channel_receive_into(struct anyrdma_channel *channel, void *memory, size_t capacity,
                                 uint32_t lkey, size_t *length, int timeout_ms)
{
    const struct ar_target target = {memory, capacity, lkey};
    const void *data;

    channel->target = &target;
    release(channel);

    const int ready = ar_channel_await(channel, AR_CHANNEL_DELIVERABLE, timeout_ms);

    channel->target = NULL;
    if (ready < 0)
        return ready;
    *length = oldest_length(channel);
    if (*length > capacity) {
        ar_channel_pump(channel); /* its fetch was held back for a target that it does not fit */
        return ar_fail(EMSGSIZE, "a message of %zu bytes does not fit in %zu", *length, capacity);
    }
    take(channel, &data, length);
    if (data == memory)
        channel->stats.direct_messages++;
    else if (*length)
        memmove(memory, data, *length);
    release(channel);
    return 0;
}
