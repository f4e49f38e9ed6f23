/*
 * Shares out a group's pool, and posts receives. The SRQ always has its buffers, and messages that
 * wait may hold only half of the rest, so that some are left for sending.
 */
#pragma once

#include "kit/channel/failure.h"

/* NULL if the pool is at its limit or cannot grow. */
AR_INLINE struct anyrdma_buffer *ar_group_take_buffer(struct anyrdma_group *group)
{
    struct anyrdma_buffer *buffer;

    if (ar_unlikely(group->used_buffers >= group->buffer_limit))
        return NULL;
    if (ar_unlikely(anyrdma_pool_get(group->pool, &buffer))) {
        group->buffer_limit = group->used_buffers; /* until the next look at the sockets */
        return NULL;
    }
    group->used_buffers++;
    return buffer;
}

AR_INLINE void ar_group_give_buffer(struct anyrdma_group *group, struct anyrdma_buffer *buffer)
{
    anyrdma_pool_put(group->pool, buffer);
    group->used_buffers--;
    ar_list_splice(&group->busy, &group->starved);
}

/* A buffer on behalf of a message that waits, or NULL. */
AR_INLINE struct anyrdma_buffer *ar_group_hold_buffer(struct anyrdma_group *group)
{
    struct anyrdma_buffer *buffer =
        group->held_buffers < group->hold_limit ? ar_group_take_buffer(group) : NULL;

    group->held_buffers += buffer != NULL;
    return buffer;
}

AR_INLINE void ar_group_unhold_buffer(struct anyrdma_group *group, struct anyrdma_buffer *buffer)
{
    group->held_buffers--;
    ar_group_give_buffer(group, buffer);
}

void ar_group_post_receive(struct anyrdma_group *group, struct anyrdma_buffer *buffer);

/* To the SRQ if there is one. Otherwise a channel that is broken gives it to the pool. */
void ar_channel_post_receive(struct anyrdma_channel *channel, struct anyrdma_buffer *buffer);

/* These three are for a channel that has no SRQ. The last needs the QP to be gone. */
int ar_channel_post_receives(struct anyrdma_channel *channel);
/* False unless `buffer` is the receive that completes next. */
bool ar_channel_claim_receive(struct anyrdma_channel *channel, const struct anyrdma_buffer *buffer);
void ar_channel_drop_receives(struct anyrdma_channel *channel);
