/*
 * A channel's place in its group, from its QP's creation to its destruction.
 *
 * Destroying a QP makes some adapters drop its completions, and with them the SRQ's buffers that it
 * had taken. Others deliver them later, when another QP may have the number. So a closed channel's
 * QP stays, in ERR, until a last request has been flushed and the CQ has been seen empty.
 */
#pragma once

#include "kit/channel/receive.h"

/* Makes a channel and its QP, in INIT. The options have been checked, and the group has room. */
int ar_group_add(struct anyrdma_group *group, const struct anyrdma_channel_options *options,
                 struct anyrdma_channel **channel);

/* Moves the QP to ERR, unless it was never connected. */
void ar_channel_stop_qp(struct anyrdma_channel *channel);

/* Takes a channel out of use. It is freed now, or by ar_group_bury(). */
void ar_channel_leave(struct anyrdma_channel *channel);

void ar_channel_on_last_request(struct anyrdma_channel *channel);

/* Frees the closed channels that are due by `now_ns`. The CQ has just been empty. */
void ar_group_bury(struct anyrdma_group *group, uint64_t now_ns);

/* Frees a channel at once, open or closed. */
void ar_channel_destroy(struct anyrdma_channel *channel);
