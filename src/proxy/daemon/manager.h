/*
 * Routes connection management MADs. The state machines run in the clients; the proxy delivers each
 * MAD, refuses one that a client sends in another's name, and ends a dead client's connections. A
 * REQ goes to its port's listener, and the rest by communication id, whose top bits are a block.
 */
#pragma once

#include "proxy/daemon/proxy.h"

/* All of these need `cm_lock`. */

/*
 * Routes some of the queued MADs, and sees to the requests that had no listener and to teardowns.
 * Returns when to call again if nothing new comes: `now_ns` or later, or AR_NEVER.
 */
uint64_t ar_proxy_manage(struct ar_proxy *proxy, uint64_t now_ns);
/* Routes the client's queued MADs, and tells the peers of its connections that it has gone. */
void ar_proxy_cm_client_lost(struct ar_proxy *proxy, struct ar_proxy_client *client);
