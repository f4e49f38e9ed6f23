/*
 * Routes connection management MADs. The state machines run in the clients; the proxy delivers each
 * MAD, refuses one that a client sends in another's name, and ends a dead client's connections. A
 * REQ goes to its port's listener, and the rest by communication id, whose top bits are a block.
 */
#pragma once

#include "proxy/daemon/proxy.h"

/* `sender` is NULL for the wire. */
void ar_proxy_mad_queue(struct ar_proxy *proxy, struct ar_proxy_client *sender,
                        const struct ar_address *address, const uint8_t mad[AR_MAD_BYTES]);
/* Routes some of the queued MADs. Returns how many. */
size_t ar_proxy_manage(struct ar_proxy *proxy, uint64_t now_ns);
/* Delivers or rejects requests that had no listener. Returns when to call again, or AR_NEVER. */
uint64_t ar_proxy_retry_requests(struct ar_proxy *proxy, uint64_t now_ns);
/* Routes the client's queued MADs, and tells the peers of its connections that it has gone. */
void ar_proxy_cm_client_lost(struct ar_proxy *proxy, struct ar_proxy_client *client);
