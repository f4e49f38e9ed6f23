/*
 * A session is what the proxy learns of one rdma_cm connection from the messages that pass: whose
 * it is, and what its peer must be told if that client dies. Each `address` leads from the client
 * to the peer.
 */
#pragma once

#include "cm/protocol/message.h"
#include "proxy/daemon/proxy.h"

/* The client whose peer is this communication id at `gid`, or NULL. */
struct ar_proxy_client *ar_proxy_session_owner(struct ar_proxy *proxy, const union ibv_gid *gid,
                                               uint32_t remote_id);

/* Record a message that the client receives, or sends. */
void ar_proxy_session_received(struct ar_proxy *proxy, struct ar_proxy_client *client,
                               const struct ar_address *address,
                               const struct ar_cm_message *message);
void ar_proxy_session_sent(struct ar_proxy *proxy, struct ar_proxy_client *client,
                           const struct ar_address *address, const struct ar_cm_message *message);

/* Ends a session, and gives the message that Linux's cm_destroy_id sends. False if none is left. */
bool ar_proxy_session_abandon(struct ar_proxy_client *client, struct ar_address *address,
                              struct ar_cm_message *teardown);
