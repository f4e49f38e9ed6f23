/*
 * A session is what the proxy remembers of one rdma_cm connection, from the messages that pass:
 * whose it is, and what its peer must be told if that client dies. Each `address` is the way from
 * the client to the peer.
 */
#pragma once

#include "proxy/daemon/proxy.h"

/* The client that talks with this id of the host `gid`, or NULL. */
struct ar_proxy_client *ar_proxy_session_owner(struct ar_proxy *proxy, const union ibv_gid *gid,
                                               uint32_t remote_id);

/* The client receives, or sends, a message. */
void ar_proxy_session_hear(struct ar_proxy *proxy, struct ar_proxy_client *client,
                           const struct ar_address *address, const struct ar_cm_message *message);
void ar_proxy_session_say(struct ar_proxy *proxy, struct ar_proxy_client *client,
                          const struct ar_address *address, const struct ar_cm_message *message);

/* Ends a session, and gives what a kernel would send for it. False if the client has none. */
bool ar_proxy_session_abandon(struct ar_proxy_client *client, struct ar_address *address,
                              struct ar_cm_message *farewell);
