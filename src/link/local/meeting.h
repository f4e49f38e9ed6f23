/*
 * Finding and meeting peers. One sends MEET, the other answers with its HELLO, and the first then
 * sends its own. So descriptors go only to a process that has just asked for them, or that has
 * room.
 */
#pragma once

#include "link/local/peer.h"

/*
 * The owner of a block, maybe not yet ready, with a reference. NULL if nobody owns it, or, with
 * errno ENOMEM, if there is no telling.
 */
struct ar_peer *ar_peer_find(struct ar_device *device, uint32_t block);

/* On the progress thread. */

/* The sender of a message of that type. NULL without memory. */
struct ar_peer *ar_peer_accept(struct ar_device *device, struct ar_bus_connection *connection,
                               enum ar_message_type type);
enum ar_bus_verdict ar_peer_take_meet(struct ar_peer *peer);
enum ar_bus_verdict ar_peer_take_hello(struct ar_peer *peer, const struct ar_message *hello,
                                       const int fds[AR_MAX_ATTACHED]);
/* Returns the connection's peer, if it has one. */
struct ar_peer *ar_peer_mark_hung_up(struct ar_device *device,
                                     const struct ar_bus_connection *connection);
