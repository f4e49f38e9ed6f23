/* Delivering the messages of peers' spools (spool.h), on the progress thread. */
#pragma once

#include "link/local/peer.h"

enum ar_bus_verdict ar_spool_accept(struct ar_peer *peer, const struct ar_message *offer, int fd);
enum ar_bus_verdict ar_spool_accept_letter(struct ar_peer *peer, const struct ar_message *letter,
                                           const void *entry, size_t bytes);
