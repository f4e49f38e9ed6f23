/* The daemon's side of an adapter: opening it as the wire, and passing its state on to clients. */
#pragma once

#include "proxy/daemon/daemon.h"

/* How many hosts the descriptors allow. They get half of them at most. 0 without a device. */
uint32_t ar_proxy_hosts_within(const struct ar_proxy_config *config, uint64_t descriptors);
/* The descriptors that the adapter and its hosts leave. */
uint64_t ar_proxy_descriptors_left(const struct ar_proxy_config *config, uint64_t descriptors);
/* How many hosts can have all their buffers at once, within `ulimit -l`. */
uint32_t ar_proxy_hosts_lockable(const struct ar_proxy_config *config);

/* These two do nothing without a device, and give the reason if they fail. */
bool ar_proxy_uplink_check(const struct ar_proxy_config *config, struct ar_phrase *problem);
bool ar_proxy_uplink_open(struct ar_proxy_daemon *daemon, uint64_t descriptors,
                          struct ar_phrase *problem);

/* On the operations thread, after an event of the adapter. Ends the proxy if that is gone. */
void ar_proxy_uplink_follow(struct ar_proxy_daemon *daemon);

/* On the operations thread, once the clients are gone. */
void ar_proxy_uplink_close(struct ar_proxy_daemon *daemon);
