/* Records what broke a channel or a whole group, and whose fault it was. */
#pragma once

#include "kit/channel/state.h"

/* Keeps the first failure, with the thread's message. ar_group_progress() then stops the QP. */
void ar_channel_break(struct anyrdma_channel *channel, int status, enum ar_flow_blame blame);

/* The peer broke the protocol, as the thread's message says. */
void ar_channel_distrust(struct anyrdma_channel *channel);

/* For a failure of something that all its channels share. */
void ar_group_break(struct anyrdma_group *group);

/* Breaks the channel for a completion that is no success. */
void ar_channel_on_failure(struct anyrdma_channel *channel, const struct ibv_wc *wc);

/* Returns the recorded failure of a channel or group, and restores its message. */
#define ar_recorded_error(owner) ar_negative(ar_fail(-(owner)->error, "%s", (owner)->message))
