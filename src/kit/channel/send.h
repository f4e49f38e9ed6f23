/* A channel's send queue, and the eager messages that go straight into it. */
#pragma once

#include <endian.h>
#include <string.h>

#include "kit/channel/buffers.h"

#define AR_MAX_INLINE 256

/* A message as the program gave it. */
struct ar_gather {
    const struct iovec *pieces;
    size_t count;
    size_t length;
};

#define AR_GATHER_ONE(data, size) \
    ((struct ar_gather){&(struct iovec){(void *)(uintptr_t)(data), size}, 1, size})

void ar_channel_send_update(struct anyrdma_channel *channel);
void ar_channel_request_receipt(struct anyrdma_channel *channel);

/* For a channel that the pool has no buffer for. False if it has to wait. */
bool ar_channel_take_reserve(struct anyrdma_channel *channel, size_t length);

/* Frees what the requests that never completed hold. The device must be done with them. */
void ar_channel_drop_sends(struct anyrdma_channel *channel);

AR_INLINE void *ar_gather_copy(void *to, struct ar_gather message)
{
    uint8_t *cursor = to;

    for (size_t i = 0; i < message.count; i++) {
        if (message.pieces[i].iov_len)
            cursor = mempcpy(cursor, message.pieces[i].iov_base, message.pieces[i].iov_len);
    }
    return to;
}

AR_INLINE struct ar_send_slot *ar_channel_slot(const struct anyrdma_channel *channel,
                                               uint64_t number)
{
    return &channel->slots[number & (channel->slot_count - 1)];
}

AR_INLINE void ar_channel_free_slot(struct anyrdma_channel *channel, struct ar_send_slot slot)
{
    if (slot.buffer) {
        ar_group_give_buffer(channel->group, slot.buffer);
        channel->send_buffers--;
    } else if (ar_unlikely(slot.in_reserve)) {
        ar_mr_cache_put(&channel->group->cache, channel->reserve);
        channel->reserve = NULL;
    }
}

/* Numbers and posts a request. The caller has checked that the send queue has room. */
AR_INLINE void ar_channel_post(struct anyrdma_channel *channel, struct ibv_send_wr *wr,
                               struct ar_send_slot slot)
{
    const uint64_t number = channel->posted + 1;
    struct ibv_send_wr *bad_wr;

    /* An occasional completion retires all the requests before it. */
    if (number - channel->last_signalled > channel->send_limit / 4)
        wr->send_flags |= IBV_SEND_SIGNALED;
    wr->wr_id = number << 1 | AR_SEND_TAG;

    const int status = ibv_post_send(channel->qp, wr, &bad_wr);

    if (ar_unlikely(status)) {
        ar_set_error(status, "cannot post a request: %m");
        ar_channel_break(channel, -EIO, AR_FLOW_BLAMES_ITSELF);
        ar_channel_free_slot(channel, slot);
        return;
    }
    *ar_channel_slot(channel, number) = slot;
    channel->posted = number;
    if (wr->send_flags & IBV_SEND_SIGNALED)
        channel->last_signalled = number;
}

/* The header travels as immediate data, so the payload needs no room made in front of it. */
AR_INLINE void ar_channel_post_message(struct anyrdma_channel *channel, enum ar_flow_kind kind,
                                       struct ibv_sge sge, unsigned int flags,
                                       struct ar_send_slot slot)
{
    struct ibv_send_wr wr;

    /* Field by field: clearing the unions that a send does not use shows in the latency. */
    wr.next = NULL;
    wr.sg_list = &sge;
    wr.num_sge = sge.length != 0;
    wr.opcode = IBV_WR_SEND_WITH_IMM;
    wr.send_flags = flags;
    wr.imm_data = htobe32(ar_flow_send(&channel->flow, kind));
    if (kind != AR_FLOW_UPDATE)
        channel->last_message = channel->posted + 1;
    ar_channel_post(channel, &wr, slot);
}

AR_INLINE bool ar_channel_has_credit(const struct anyrdma_channel *channel)
{
    return channel->flow.credits && ar_channel_can_post(channel);
}

/* Sends a buffer of the pool, which the channel gives back afterwards. */
AR_INLINE void ar_channel_post_buffer(struct anyrdma_channel *channel, enum ar_flow_kind kind,
                                      struct anyrdma_buffer *buffer, size_t length)
{
    channel->send_buffers++;
    ar_channel_post_message(channel, kind,
                            (struct ibv_sge){(uintptr_t)buffer->data, length, buffer->lkey},
                            IBV_SEND_SIGNALED, (struct ar_send_slot){.buffer = buffer});
}

AR_INLINE bool ar_channel_transmit_copy(struct anyrdma_channel *channel, enum ar_flow_kind kind,
                                        struct ar_gather message)
{
    if (channel->send_buffers >= channel->max_send_buffers)
        return false;

    struct anyrdma_buffer *buffer = ar_group_take_buffer(channel->group);

    if (ar_likely(buffer)) {
        ar_gather_copy(buffer->data, message);
        ar_channel_post_buffer(channel, kind, buffer, message.length);
        return true;
    }
    if (!ar_channel_take_reserve(channel, message.length))
        return false;

    const struct ibv_sge sge = {(uintptr_t)ar_gather_copy(channel->reserve->data, message),
                                message.length, channel->reserve->mr->lkey};

    ar_channel_post_message(channel, kind, sge, IBV_SEND_SIGNALED,
                            (struct ar_send_slot){.in_reserve = true});
    return true;
}

/* Sends a message that fits a buffer. False if it has to wait for a credit, room or a buffer. */
AR_INLINE bool ar_channel_transmit(struct anyrdma_channel *channel, enum ar_flow_kind kind,
                                   struct ar_gather message)
{
    uint8_t joined[AR_MAX_INLINE];

    if (ar_unlikely(!ar_channel_has_credit(channel)))
        return false;
    if (message.length > channel->max_inline)
        return ar_channel_transmit_copy(channel, kind, message);

    const void *bytes =
        message.count == 1 ? message.pieces->iov_base : ar_gather_copy(joined, message);

    ar_channel_post_message(channel, kind, (struct ibv_sge){(uintptr_t)bytes, message.length, 0},
                            message.length ? IBV_SEND_INLINE : 0, (struct ar_send_slot){0});
    return true;
}
