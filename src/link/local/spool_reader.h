/* Delivering the messages of peers' spools (spool.h), on the progress thread. */
#pragma once

#include "link/local/peer.h"

/* False if the offer is invalid. */
bool ar_spool_accept(const struct ar_peer *peer, const struct ar_message *offer, int fd);
