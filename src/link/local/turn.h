/*
 * Linux counts descriptors in flight against `ulimit -n` of every program of the user, so few may
 * be. A device passes them to one peer at a time, whose turn ends when it has taken them. And a
 * peer that is stopped gets only a few from all senders, which count them in its doorbell.
 *
 * What has to wait for a turn is an errand. The progress thread runs a peer's errands in order.
 */
#pragma once

#include "link/local/peer.h"

/* Outside any engine. False if it has to wait on, which drops it once the peer has hung up. */
typedef bool ar_errand(struct ar_peer *peer, struct ar_message *message);

/* The message is copied. False without memory, or once the peer has hung up. */
bool ar_errand_add(struct ar_peer *peer, ar_errand *run, const struct ar_message *message);
/* The same for one that the others depend on. It runs even before the peer is ready. */
bool ar_errand_add_first(struct ar_peer *peer, ar_errand *run);

/* Whether no peer has the turn, or waits for it. */
bool ar_turn_is_free(const struct ar_device *device);
/* Whether ar_peer_lend() is worth a try. */
bool ar_turn_is_open(const struct ar_peer *peer);

/*
 * Sends descriptors, or with NULL asks for some, in the peer's turn. Returns 0 or an errno value:
 * EAGAIN if it has to wait.
 */
int ar_peer_lend(struct ar_peer *peer, struct ar_message *message, const int fds[AR_MAX_ATTACHED]);

/* On the progress thread. */

/* After each message that was taken: says so to a lender, and makes room. */
void ar_turn_count_arrival(struct ar_peer *peer, const struct ar_message *message,
                           const int fds[AR_MAX_ATTACHED]);
/* The peer has answered so many of ar_peer_lend(). If `goes_on`, it may keep its turn for its
 * errands. */
void ar_turn_take_answer(struct ar_peer *peer, uint32_t count, bool goes_on);
/* What its errands wait for may have come. */
void ar_errands_resume(struct ar_peer *peer);
/* After its hang-up: runs them a last time. */
void ar_errands_finish(struct ar_peer *peer);
