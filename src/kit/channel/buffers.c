#include "kit/channel/buffers.h"

void ar_group_post_receive(struct anyrdma_group *group, struct anyrdma_buffer *buffer)
{
    struct ibv_sge sge = {(uintptr_t)buffer->data, buffer->capacity, buffer->lkey};
    struct ibv_recv_wr wr = {.wr_id = (uintptr_t)buffer, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad_wr;
    const int status = ibv_post_srq_recv(group->srq, &wr, &bad_wr);

    if (ar_unlikely(status)) {
        ar_set_error(status, "cannot post a receive to the SRQ: %m");
        ar_group_break(group);
    }
}

static bool post_to_qp(struct anyrdma_channel *channel, const struct anyrdma_buffer *buffer)
{
    struct ibv_sge sge = {(uintptr_t)buffer->data, buffer->capacity, buffer->lkey};
    struct ibv_recv_wr wr = {.wr_id = (uintptr_t)buffer, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad_wr;
    const int status = ibv_post_recv(channel->qp, &wr, &bad_wr);

    if (ar_unlikely(status)) {
        ar_set_error(status, "cannot post a receive: %m");
        ar_channel_break(channel, -EIO, AR_FLOW_BLAMES_ITSELF);
    }
    return !status;
}

void ar_channel_post_receive(struct anyrdma_channel *channel, struct anyrdma_buffer *buffer)
{
    if (channel->group->srq) {
        ar_group_post_receive(channel->group, buffer);
        return;
    }
    if (ar_unlikely(channel->error || !post_to_qp(channel, buffer))) {
        ar_group_give_buffer(channel->group, buffer);
        return;
    }
    buffer->context = NULL;
    if (channel->first_receive)
        channel->last_receive->context = buffer;
    else
        channel->first_receive = buffer;
    channel->last_receive = buffer;
}

int ar_channel_post_receives(struct anyrdma_channel *channel)
{
    struct anyrdma_group *group = channel->group;
    const uint32_t count = ar_channel_receive_count(channel);

    if (count > group->options.max_buffers - group->used_buffers)
        return ar_fail(ENOSPC, "the device has no SRQ, and max_buffers (%u) leaves no %u receives",
                       group->options.max_buffers, count);
    group->buffer_limit = group->options.max_buffers;
    for (uint32_t i = 0; i < count && !channel->error; i++) {
        struct anyrdma_buffer *buffer = ar_group_take_buffer(group);

        if (!buffer)
            return -ENOMEM;
        ar_channel_post_receive(channel, buffer);
    }
    return channel->error ? ar_recorded_error(channel) : 0;
}

bool ar_channel_claim_receive(struct anyrdma_channel *channel, const struct anyrdma_buffer *buffer)
{
    if (ar_unlikely(buffer != channel->first_receive))
        return false;
    channel->first_receive = buffer->context;
    return true;
}

void ar_channel_drop_receives(struct anyrdma_channel *channel)
{
    while (channel->first_receive) {
        struct anyrdma_buffer *buffer = channel->first_receive;

        channel->first_receive = buffer->context;
        ar_group_give_buffer(channel->group, buffer);
    }
}
