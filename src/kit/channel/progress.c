#include "kit/channel/progress.h"

#include "kit/channel/socket.h"

#define TICK_NS AR_MS

/* Releases what the requests up to `number` held. */
static void retire(struct anyrdma_channel *channel, uint64_t number)
{
    while (channel->retired < number) {
        const struct ar_send_slot slot = *ar_channel_slot(channel, ++channel->retired);

        ar_channel_free_slot(channel, slot);
        channel->reads -= slot.is_read;
        if (slot.ends_fetch)
            ar_channel_on_fetched(channel);
    }
}

AR_INLINE void on_send_completion(struct anyrdma_channel *channel, const struct ibv_wc *wc)
{
    if (ar_unlikely(wc->wr_id == AR_LAST_REQUEST))
        ar_channel_on_last_request(channel);
    else if (ar_unlikely(wc->status != IBV_WC_SUCCESS))
        ar_channel_on_failure(channel, wc);
    else if (ar_likely(wc->wr_id >> 1 <= channel->posted && !channel->ended))
        retire(channel, wc->wr_id >> 1);
}

AR_INLINE void on_receive_completion(struct anyrdma_channel *channel, const struct ibv_wc *wc)
{
    struct anyrdma_buffer *buffer = (struct anyrdma_buffer *)(uintptr_t)wc->wr_id;

    if (!channel->group->srq && !ar_channel_claim_receive(channel, buffer))
        return;
    if (ar_likely(wc->status == IBV_WC_SUCCESS)) {
        ar_channel_on_receive(channel, buffer, wc);
        return;
    }
    ar_channel_on_failure(channel, wc);
    ar_channel_post_receive(channel, buffer);
}

AR_INLINE void on_completion(struct anyrdma_group *group, const struct ibv_wc *wc)
{
    struct anyrdma_channel *channel = ar_group_find(group, wc->qp_num);
    const bool is_send = wc->wr_id & AR_SEND_TAG;

    /* Its QP is gone, and all that it held has been freed, except what is the SRQ's. */
    if (ar_unlikely(!channel)) {
        if (!is_send && group->srq)
            ar_group_post_receive(group, (struct anyrdma_buffer *)(uintptr_t)wc->wr_id);
        return;
    }
    if (is_send)
        on_send_completion(channel, wc);
    else
        on_receive_completion(channel, wc);
    if (ar_likely(!channel->ended))
        ar_channel_mark_busy(channel);
}

AR_INLINE bool take_completions(struct anyrdma_group *group)
{
    struct ibv_wc wcs[AR_COMPLETION_BATCH];
    const int count = ibv_poll_cq(group->domain.cq, AR_COMPLETION_BATCH, wcs);

    if (ar_unlikely(count < 0)) {
        ar_set_error(EIO, "cannot poll the CQ");
        ar_group_break(group);
        group->lost_completions = true;
    }
    for (int i = 0; i < count; i++)
        on_completion(group, &wcs[i]);
    return count > 0;
}

AR_COLD static void take_all_completions(struct anyrdma_group *group)
{
    for (int i = ar_group_batches(group); i && !group->lost_completions; i--) {
        if (!take_completions(group))
            return;
    }
}

/* Tells the peer, stops the QP, and keeps the messages that had arrived. */
AR_COLD static void end(struct anyrdma_channel *channel)
{
    if (channel->connection)
        ar_channel_hang_up(channel);
    ar_channel_stop_qp(channel);
    take_all_completions(channel->group);
    channel->all_delivered |= ar_channel_all_arrived(channel);
    ar_channel_drop_outgoing(channel);
    channel->ended = true;
}

AR_INLINE void serve_busy_channels(struct anyrdma_group *group)
{
    while (!ar_list_empty(&group->busy)) {
        struct anyrdma_channel *channel =
            ar_list_first(&group->busy, struct anyrdma_channel, work_node);

        ar_list_remove(&channel->work_node);
        if (ar_likely(!channel->error))
            ar_channel_pump(channel);
        else if (!channel->ended)
            end(channel);
        ar_channel_mark_ready(channel);
    }
}

bool ar_group_progress(struct anyrdma_group *group)
{
    const bool found = ar_likely(!group->lost_completions) && take_completions(group);

    serve_busy_channels(group);
    return found;
}

static void bury_closed(struct anyrdma_group *group)
{
    if (!group->closed_count)
        return;

    const uint64_t now_ns = ar_now_ns();

    take_all_completions(group);
    ar_group_bury(group, now_ns);
}

void ar_group_tick(struct anyrdma_group *group)
{
    group->next_check_ns = ar_clock_ns(CLOCK_MONOTONIC_COARSE) + TICK_NS;
    group->buffer_limit = group->options.max_buffers;
    ar_list_splice(&group->busy, &group->starved);
    ar_group_check_sockets(group);
    bury_closed(group);
    serve_busy_channels(group);
}

void ar_group_request_wakeup(struct anyrdma_group *group)
{
    if (!group->error && ar_domain_arm(&group->domain))
        ar_group_break(group);
    ar_group_tick(group);
    group->next_check_ns = 0; /* it may be a socket that ends the sleep */
}

int ar_group_make_room(struct anyrdma_group *group)
{
    const uint32_t most = group->options.max_channels;

    if (group->error)
        return ar_recorded_error(group);
    if (group->open_count >= most)
        return ar_fail(ENOSPC, "this end's group has its max_channels of %u", most);
    /* An adapter discards the completions of a destroyed QP, and the SRQ would lose buffers. */
    do
        bury_closed(group);
    while (group->open_count + group->closed_count - group->flushed_count >= most);
    serve_busy_channels(group);
    return 0;
}
