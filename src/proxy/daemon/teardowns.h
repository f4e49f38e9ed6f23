/*
 * A teardown tells a peer on another host that a client has died. The wire may lose it, so they
 * leave at a pace that a socket can take, and a DREQ is repeated until the peer answers.
 */
#pragma once

#include "cm/protocol/message.h"
#include "proxy/daemon/proxy.h"

/* These three with `cm_lock`. False if there is no room: then the caller sends it, once. */
bool ar_proxy_teardown_add(struct ar_proxy *proxy, const struct ar_address *address,
                           const struct ar_cm_message *message);
/* A message from the wire, which may answer one. */
void ar_proxy_teardown_heard(struct ar_proxy *proxy, const struct ar_address *address,
                             const struct ar_cm_message *message);
/* Sends those that are due. Returns when to call again, or AR_NEVER. */
uint64_t ar_proxy_teardowns_send(struct ar_proxy *proxy, uint64_t now_ns);

/* As the proxy ends, with no lock: sends those that have not left yet, and forgets all. */
void ar_proxy_teardowns_finish(struct ar_proxy *proxy);
