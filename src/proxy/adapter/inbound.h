/* The channel that a host has dialled to us. */
#pragma once

#include "proxy/adapter/host.h"

/* These two use up the request. */
void ar_inbound_refuse(struct anyrdma_connection *request, enum ar_refusal refusal);
void ar_inbound_accept(struct ar_peer_host *host, struct anyrdma_connection *request,
                       uint64_t now_ns);
/* For an event of the channel. The packets last until the meeting's `lender` is released. */
void ar_inbound_serve(struct ar_peer_host *host, struct anyrdma_channel *channel,
                      struct ar_batch_packets *batch, uint64_t now_ns);
void ar_inbound_close(struct ar_peer_host *host);
