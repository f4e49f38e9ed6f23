/* What a group learns from its TCP connections: requests, each peer's limits, and its end. */
#pragma once

#include "kit/channel/failure.h"

/* Takes the peer's limits and private data from its request or reply. */
int ar_channel_read_hello(struct anyrdma_channel *channel,
                          const struct anyrdma_connection *connection);

/* Follows the handshakes and notices the peers' ends. It costs a system call. */
void ar_group_check_sockets(struct anyrdma_group *group);

/* The oldest request that the program has not seen. There must be one. */
struct anyrdma_connection *ar_group_take_request(struct anyrdma_group *group);

/* Ends the connection of a broken channel, and tells the peer whose fault that is. */
void ar_channel_hang_up(struct anyrdma_channel *channel);

/* Ends the connection of a channel whose messages have all arrived. */
void ar_channel_say_goodbye(struct anyrdma_channel *channel);
