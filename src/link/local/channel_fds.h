/*
 * The descriptors of peers' completion channels, which a ring pair asks for when it needs
 * them. They take a small share of the process's limit. Without one, the peer's progress thread is
 * woken instead.
 */
#pragma once

#include "link/local/ring_pair.h"

/* Inside the engine. -1 if it is not at hand. */
int ar_channel_fd_find(struct ar_ring_pair *pair, uint32_t bell, uint32_t id);
void ar_channel_fds_close(struct ar_ring_pair *pair);

/*
 * On the progress thread: the peer's question, which may have to wait as an errand, and its
 * answer to ours.
 */
bool ar_channel_fd_lend(struct ar_peer *peer, struct ar_message *message);
void ar_channel_fd_take(const struct ar_peer *peer, const struct ar_message *reply, int fd);
