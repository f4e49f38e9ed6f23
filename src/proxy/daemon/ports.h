/*
 * rdma_cm's ports, which the clients of a proxy share as the processes of a host do.
 * These take `ports_lock` themselves.
 */
#pragma once

#include "cm/protocol/address.h"
#include "proxy/daemon/proxy.h"

int ar_proxy_port_claim(struct ar_proxy *proxy, struct ar_proxy_client *client, uint64_t bind_key,
                        bool alone, struct ar_proxy_reply *reply);
void ar_proxy_port_release(struct ar_proxy *proxy, struct ar_proxy_client *client,
                           uint64_t bind_key);
void ar_proxy_port_release_all(struct ar_proxy *proxy, struct ar_proxy_client *client);
/* With `cm_lock`, which keeps the client from being freed. */
struct ar_proxy_client *ar_proxy_listener(struct ar_proxy *proxy,
                                          const struct ar_cm_address *address);
