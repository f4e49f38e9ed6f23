/*
 * Which QP each client's QPs are connected to. A connected QP's packets name no source QP, so this
 * is how the proxy knows whether a client may send one.
 */
#pragma once

#include "proxy/daemon/proxy.h"

/* A client does not wait to hear that a QP is connected, so the room for all is had at the start.
 */
bool ar_proxy_connections_reserve(struct ar_proxy_client *client);
void ar_proxy_connections_free(struct ar_proxy_client *client);

/* The rest with `data_lock`. False if the QP is not the client's, or is past its max-qps. */
bool ar_proxy_connect(struct ar_proxy *proxy, struct ar_proxy_client *client, uint32_t qpn,
                      const union ibv_gid *remote_gid, uint32_t remote_qpn);
bool ar_proxy_disconnect(struct ar_proxy *proxy, struct ar_proxy_client *client, uint32_t qpn);
void ar_proxy_disconnect_all(struct ar_proxy_client *client);
/* The client whose QP is connected to this one, or NULL. */
struct ar_proxy_client *ar_proxy_peer_of(struct ar_proxy *proxy, const union ibv_gid *gid,
                                         uint32_t qpn);
