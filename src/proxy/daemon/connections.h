/*
 * Which QP each client's QPs are connected to. A connected QP's packets name no source QP, so this
 * is how the proxy knows whether a client may send one.
 */
#pragma once

#include "proxy/daemon/proxy.h"

int ar_proxy_connect(struct ar_proxy *proxy, struct ar_proxy_client *client,
                     const struct ar_proxy_request *request, struct ar_proxy_reply *reply);
void ar_proxy_disconnect(struct ar_proxy *proxy, struct ar_proxy_client *client, uint32_t qpn);
/* Frees the closing connections whose last packet has left the ring. */
void ar_proxy_disconnect_finished(struct ar_proxy_client *client);
void ar_proxy_disconnect_all(struct ar_proxy_client *client);
/* The client whose QP is connected to this one, or NULL. */
struct ar_proxy_client *ar_proxy_peer_of(struct ar_proxy *proxy, const union ibv_gid *gid,
                                         uint32_t qpn);
