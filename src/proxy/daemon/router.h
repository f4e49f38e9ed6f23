/*
 * The data path: from the clients' rings to the wire or to each other, and from the wire to their
 * rings. A client can rewrite its ring at any moment, so a packet's address and headers are copied
 * before they are checked, and it is the copy that is sent. Only the payload is read in place.
 */
#pragma once

#include "proxy/daemon/proxy.h"

/*
 * All of these need `data_lock`. Only active clients are looked at. One that has been quiet for a
 * while is asked to ring its bell, and costs nothing until it does.
 */

/* The client with this index, if there is one, has rung its bell. */
void ar_proxy_activate(struct ar_proxy *proxy, uint32_t index, uint64_t now_ns);
/* Gives each active client and the wire one burst. Returns how many records there were. */
size_t ar_proxy_route(struct ar_proxy *proxy, uint64_t now_ns);
/* Asks the active clients for their bells. Returns how long a sleep may be, as for epoll_wait(). */
int ar_proxy_prepare_to_sleep(struct ar_proxy *proxy);
/* Gives the client one burst. True once its ring is read up to `end`, or as far as it can be. */
bool ar_proxy_drain(struct ar_proxy *proxy, struct ar_proxy_client *client, uint32_t end);
/* Its ring is read no more. */
void ar_proxy_shut_ring(struct ar_proxy *proxy, struct ar_proxy_client *client);
