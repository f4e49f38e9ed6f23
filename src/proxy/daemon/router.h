/*
 * The data path: from the clients' rings to the wire or to each other, and from the wire to their
 * rings. A client can rewrite its ring at any moment, so a packet's address and headers are copied
 * before they are checked, and it is the copy that is sent. Only the payload is read in place.
 */
#pragma once

#include "proxy/daemon/proxy.h"

/* Gives each client and the wire one burst. Returns how many packets there were. */
size_t ar_proxy_route(struct ar_proxy *proxy);
/* Gives the client one burst. True once its ring is read up to `end`, or as far as it can be. */
bool ar_proxy_drain(struct ar_proxy *proxy, struct ar_proxy_client *client, uint32_t end);
