/* Moves a group on: takes its completions, and serves the channels that they concern. */
#pragma once

#include "kit/channel/member.h"

#define AR_COMPLETION_BATCH 32

/* Takes one batch of completions and posts what has become possible. True if there were any. */
bool ar_group_progress(struct anyrdma_group *group);

/* How many batches take every completion that is in the CQ now, however many follow. */
static inline int ar_group_batches(const struct anyrdma_group *group)
{
    return group->domain.cq->cqe / AR_COMPLETION_BATCH + 1;
}

/* Looks at the sockets, tries again what lacked memory, and frees closed channels. */
void ar_group_tick(struct anyrdma_group *group);

/* With no request outstanding, only the socket shows that a peer has died. */
AR_INLINE void ar_group_tick_if_due(struct anyrdma_group *group)
{
    if (ar_unlikely(ar_clock_ns(CLOCK_MONOTONIC_COARSE) >= group->next_check_ns))
        ar_group_tick(group);
}

/* Asks for the next completion to wake the descriptor. The caller then drains the CQ. */
void ar_group_request_wakeup(struct anyrdma_group *group);

/* Makes sure of room for one more channel, in the table and in the CQ. */
int ar_group_make_room(struct anyrdma_group *group);
