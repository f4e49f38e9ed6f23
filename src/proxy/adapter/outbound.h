/* The channel that we dial to a host, and the batches that wait for it. */
#pragma once

#include "proxy/adapter/host.h"

bool ar_outbound_would_dial(const struct ar_peer_host *host, uint64_t now_ns);
/* Dials if need be. What can be neither sent nor queued is lost. */
void ar_outbound_send(struct ar_peer_host *host, const struct ar_batch_pieces *batch,
                      uint64_t now_ns);
/* For an event of the channel. */
void ar_outbound_serve(struct ar_peer_host *host, uint64_t now_ns);
/* Whether all that was sent has arrived, or never will. */
bool ar_outbound_is_flushed(const struct ar_peer_host *host);
void ar_outbound_close(struct ar_peer_host *host);
