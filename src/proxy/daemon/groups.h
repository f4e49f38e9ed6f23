/*
 * Multicast groups. The UDP socket is in a group, on an interface, while any client is.
 * All of this needs `data_lock`.
 */
#pragma once

#include "proxy/daemon/proxy.h"

int ar_proxy_group_join(struct ar_proxy *proxy, struct ar_proxy_client *client,
                        const union ibv_gid *gid, uint32_t ifindex, struct ar_proxy_reply *reply);
void ar_proxy_group_leave(struct ar_proxy *proxy, struct ar_proxy_client *client,
                          const union ibv_gid *gid, uint32_t ifindex);
void ar_proxy_group_leave_all(struct ar_proxy *proxy, struct ar_proxy_client *client);
/* False if the group has no member on the interface. */
bool ar_proxy_group_deliver(struct ar_proxy *proxy, const struct ar_address *address,
                            const struct ar_frame *frame);
