#include "kit/channel/send.h"

void ar_channel_send_update(struct anyrdma_channel *channel)
{
    if (!ar_channel_can_post(channel))
        return;
    ar_channel_post_message(channel, AR_FLOW_UPDATE, (struct ibv_sge){0}, 0,
                            (struct ar_send_slot){0});
    channel->stats.credit_updates++;
}

/* A signalled empty write completes after all earlier sends, and takes no receive at the peer. */
void ar_channel_request_receipt(struct anyrdma_channel *channel)
{
    if (channel->last_signalled >= channel->last_message || !ar_list_empty(&channel->backlog) ||
        !ar_channel_can_post(channel))
        return;

    struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};

    ar_channel_post(channel, &wr, (struct ar_send_slot){0});
}

/* Stopped peers may hold the whole pool for ever, so each channel can have one send without it. */
bool ar_channel_take_reserve(struct anyrdma_channel *channel, size_t length)
{
    struct anyrdma_group *group = channel->group;

    /* A completion of its own will wake it. */
    if (channel->reserve || channel->send_buffers)
        return false;
    if (ar_mr_cache_get(&group->cache, length, &channel->reserve) == 0)
        return true;
    channel->reserve = NULL;
    if (ar_list_empty(&channel->work_node))
        ar_list_append(&group->starved, &channel->work_node);
    return false;
}

void ar_channel_drop_sends(struct anyrdma_channel *channel)
{
    for (; channel->posted > channel->retired; channel->posted--)
        ar_channel_free_slot(channel, *ar_channel_slot(channel, channel->posted));
}
