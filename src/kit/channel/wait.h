/* Takes a channel's completions, and waits for them: by polling at first, and then asleep. */
#pragma once

#include "kit/channel/channel.h"

/* Takes one batch of completions and posts what has become possible. True if there were any. */
bool ar_channel_progress(struct anyrdma_channel *channel);

/* As anyrdma_channel_wait(). If it `sets_aside` arrivals, two blocked senders cannot deadlock. */
int ar_channel_await(struct anyrdma_channel *channel, uint32_t events, int timeout_ms,
                     bool sets_aside);
