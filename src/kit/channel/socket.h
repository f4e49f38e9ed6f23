/* What a channel learns from its TCP connection: the peer's limits, and the peer's end. */
#pragma once

#include "kit/channel/channel.h"

/* Records the first failure, with the thread's message. ar_channel_progress() then stops the QP. */
void ar_channel_break(struct anyrdma_channel *channel, int status);

/* Returns the recorded failure, and restores its message. */
#define ar_channel_error(channel) ar_fail(-(channel)->error, "%s", (channel)->message)

int ar_channel_read_hello(const struct anyrdma_connection *connection, struct ar_flow_hello *hello);
void ar_channel_set_peer(struct anyrdma_channel *channel, const struct ar_flow_hello *peer);
void ar_channel_on_established(struct anyrdma_channel *channel);

/* Follows the handshake and notices the peer's end. It costs a system call. */
void ar_channel_check_socket(struct anyrdma_channel *channel);
