/*
 * Multicast beside an adapter. A group's address names no host to connect to, so its packets go as
 * UDP datagrams, to the port whose number the proxies meet on. The socket opens at its first use.
 */
#pragma once

#include "link/roce/udp.h"

struct ar_multicast {
    struct ar_udp_config config;
    int epoll_fd; /* watches the socket while it is in a group */
    struct ar_carrier *udp;
    uint32_t groups;
    uint64_t next_try_ns;
    struct ar_inbound packets[AR_UDP_MAX_RECEIVED];
};

/* These four are as in a carrier, but for one thread at a time. */
void ar_multicast_send(struct ar_multicast *multicast, const struct ar_address *address,
                       const struct ar_frame *frames, size_t count);
size_t ar_multicast_receive(struct ar_multicast *multicast, const struct ar_inbound **packets);
int ar_multicast_subscribe(struct ar_multicast *multicast, const union ibv_gid *group,
                           uint32_t ifindex, bool member);
void ar_multicast_close(struct ar_multicast *multicast);
