/* Waits for something to hold in a group: by polling at first, and then asleep. */
#pragma once

#include "kit/channel/progress.h"

#define AR_CHANNEL_EVENTS \
    (ANYRDMA_CHANNEL_READABLE | ANYRDMA_CHANNEL_WRITABLE | ANYRDMA_CHANNEL_FLUSHED)

/* What the library's own waits may ask for besides. */
enum {
    AR_CHANNEL_STARTED = 1 << 8,
    AR_CHANNEL_DELIVERABLE = 1 << 9, /* a message is whole, or too large for the target */
    /* No event: arrivals are set aside meanwhile, so that two blocked senders cannot deadlock. */
    AR_CHANNEL_SET_ASIDE = 1 << 10,
};

/* As anyrdma_channel_wait(). */
int ar_channel_await(struct anyrdma_channel *channel, uint32_t events, int timeout_ms);

/* Returns 1 when the group has a request, or when its first ready channel has an event. */
int ar_group_await(struct anyrdma_group *group, int timeout_ms);

/* The events that the group has to report of its first ready channel; 0 if none has any. */
uint32_t ar_group_find_ready(struct anyrdma_group *group);
