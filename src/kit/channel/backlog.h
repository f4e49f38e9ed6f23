/*
 * Messages that cannot go out at once, and large ones. A large message is shown to the peer through
 * a window, which is closed again before its memory is used for anything else. With no window it is
 * pushed: offered, and then sent in pieces when the peer asks, with nothing else in between.
 */
#pragma once

#include "kit/channel/send.h"

/* Adds a copy of the message. */
int ar_channel_enqueue(struct anyrdma_channel *channel, struct ar_gather message);

/* Adds the message itself. It lies in `mr`, or if that is NULL, the peer reads it with `rkey`. */
int ar_channel_enqueue_loan(struct anyrdma_channel *channel, const void *data, size_t length,
                            struct ibv_mr *mr, uint32_t rkey);

void ar_channel_push_backlog(struct anyrdma_channel *channel);

/* The peer has reported the oldest offers as fetched. */
void ar_channel_finish_offers(struct anyrdma_channel *channel, size_t count);

/* Closes the windows of finished messages, and frees those that the device is done with. */
void ar_channel_revoke(struct anyrdma_channel *channel);

/* The QP must have stopped. */
void ar_channel_drop_outgoing(struct anyrdma_channel *channel);

bool ar_channel_is_writable(const struct anyrdma_channel *channel);
