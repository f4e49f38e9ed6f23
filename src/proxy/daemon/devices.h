/* Devices open with their first client and close with their last. All share the one wire. */
#pragma once

#include "proxy/daemon/proxy.h"

int ar_proxy_read_device_netifs(const struct ar_proxy *proxy, const char *name,
                                struct ar_netifs *netifs, struct ar_proxy_reply *reply);
/* These three with both locks. */
int ar_proxy_device_open(struct ar_proxy *proxy, const char *name, struct ar_proxy_device **device,
                         struct ar_proxy_reply *reply);
void ar_proxy_device_release(struct ar_proxy *proxy, struct ar_proxy_device *device);
void ar_proxy_close_unused_wire(struct ar_proxy *proxy);
/* Copies its device's addresses to where the client reads them. */
void ar_proxy_show_netifs(struct ar_proxy_client *client);
/* Reads the host's addresses again, and tells the clients. With no lock. */
void ar_proxy_devices_refresh(struct ar_proxy *proxy);
/* The device's entry for one of the host's addresses, or NULL. */
const struct ar_gid *ar_proxy_device_find(const struct ar_proxy_device *device,
                                          const union ibv_gid *gid);
bool ar_proxy_device_has_interface(const struct ar_proxy_device *device, uint32_t ifindex);
/* Whether a client would receive at this address. */
bool ar_proxy_is_local(const struct ar_proxy *proxy, const union ibv_gid *gid);
/* What the UDP port has dropped by itself, by enum ar_udp_drop. */
extern _Atomic uint64_t ar_proxy_wire_drops[AR_UDP_UNSENT + 1];
void ar_proxy_count_wire_drop(void *unused, enum ar_udp_drop reason, uint64_t count);
