/* The link's bus service: peers' offers of ring pairs, requests for pages, and XRC calls. */
#pragma once

#include "link/local/peer.h"

enum ar_bus_verdict ar_ring_pair_accept(struct ar_peer *peer, const struct ar_message *offer,
                                        int fd);
void ar_ring_pairs_close_peer(struct ar_peer *peer);
enum ar_bus_verdict ar_local_receive(struct ar_bus_connection *connection, void *data, size_t size,
                                     const int fds[AR_MAX_ATTACHED]);
void ar_local_answer(const struct ar_bus_call *call, void *data, size_t size);
void ar_local_hung_up(struct ar_bus_connection *connection);
