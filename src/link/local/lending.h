/* The owner's side of mapping: letting peers have the pages of a region, and taking them back. */
#pragma once

#include "link/local/peer.h"

/* On the progress thread. */
void ar_lending_answer(struct ar_peer *peer, struct ar_message *question);

/* The `withdraw_pages` of struct ar_peer_access. */
void ar_lending_withdraw(struct ar_device *device);
