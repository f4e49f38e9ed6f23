/* A channel's sending half: the send queue, the backlog and offers. */
#pragma once

#include <endian.h>
#include <string.h>

#include "kit/channel/socket.h"

/* Adds a copy of the message to the backlog, or the message itself if it has an rkey. */
int ar_channel_enqueue(struct anyrdma_channel *channel, const void *data, size_t length,
                       const uint32_t *loan_rkey);
void ar_channel_push_backlog(struct anyrdma_channel *channel);
void ar_channel_send_update(struct anyrdma_channel *channel);
void ar_channel_request_receipt(struct anyrdma_channel *channel);
/* Frees the oldest offers, which the peer has fetched. */
void ar_channel_finish_offers(struct anyrdma_channel *channel, size_t count);
void ar_channel_drop_outgoing(struct anyrdma_channel *channel);
bool ar_channel_is_writable(const struct anyrdma_channel *channel);

/* Numbers and posts a request. The caller has checked that the send queue has room. */
AR_INLINE void ar_channel_post(struct anyrdma_channel *channel, struct ibv_send_wr *wr,
                               struct ar_send_slot slot)
{
    const uint64_t number = channel->posted + 1;
    struct ibv_send_wr *bad_wr;

    /* An occasional completion retires all the requests before it. */
    if (number - channel->last_signalled >= channel->slot_count / 4)
        wr->send_flags |= IBV_SEND_SIGNALED;
    wr->wr_id = number << 1 | AR_SEND_TAG;

    const int status = ibv_post_send(channel->qp, wr, &bad_wr);

    if (ar_unlikely(status)) {
        ar_set_error(status, "cannot post a request: %m");
        ar_channel_break(channel, -EIO);
        return;
    }
    channel->slots[number & (channel->slot_count - 1)] = slot;
    channel->posted = number;
    if (wr->send_flags & IBV_SEND_SIGNALED)
        channel->last_signalled = number;
}

/* The header travels as immediate data, so the payload needs no room made in front of it. */
AR_INLINE void ar_channel_transmit(struct anyrdma_channel *channel, enum ar_flow_kind kind,
                                   const void *bytes, size_t length)
{
    struct ibv_sge sge = {.addr = (uintptr_t)bytes, .length = (uint32_t)length};
    struct ar_send_slot slot = {0};
    struct ibv_send_wr wr;

    /* Field by field: clearing the unions that a send does not use shows in the latency. */
    wr.next = NULL;
    wr.sg_list = &sge;
    wr.num_sge = length != 0;
    wr.opcode = IBV_WR_SEND_WITH_IMM;
    wr.send_flags = length ? IBV_SEND_INLINE : 0;
    wr.imm_data = htobe32(ar_flow_send(&channel->flow, kind));
    if (length > channel->max_inline) {
        anyrdma_pool_get(channel->pool,
                         &slot.buffer); /* cannot fail while there are spare_buffers */
        channel->spare_buffers--;
        sge.addr = (uintptr_t)memcpy(slot.buffer->data, bytes, length);
        sge.lkey = slot.buffer->lkey;
        wr.send_flags = IBV_SEND_SIGNALED;
    }
    if (kind != AR_FLOW_UPDATE)
        channel->last_message = channel->posted + 1;
    ar_channel_post(channel, &wr, slot);
}

AR_INLINE bool ar_channel_can_transmit(const struct anyrdma_channel *channel, size_t length)
{
    return channel->flow.credits && ar_channel_can_post(channel) &&
           (length <= channel->max_inline || channel->spare_buffers);
}
