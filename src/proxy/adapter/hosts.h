/* The hosts that the proxy knows. Past their limit, the one that has been idle longest is
 * forgotten. */
#pragma once

#include "core/host/netif.h"
#include "proxy/adapter/host.h"

struct ar_peer_hosts {
    struct ar_meeting meeting;
    const char *interface;   /* whose addresses other proxies may call; NULL for all */
    struct ar_netifs netifs; /* those addresses */
    uint64_t next_netifs_ns;
    uint64_t hash_seed;
    uint32_t limit;
    uint32_t count;
    bool has_told_of_limit;
    struct ar_list all;
    struct ar_cm_table by_route;
};

/* `address` is that of a packet to the host. NULL if it is not known. */
struct ar_peer_host *ar_peer_hosts_find(struct ar_peer_hosts *hosts,
                                        const struct ar_address *address);
void ar_peer_hosts_send(struct ar_peer_hosts *hosts, const struct ar_address *address,
                        const struct ar_frame *frames, size_t count, uint64_t now_ns);
/* Accepts or rejects another proxy's request. */
void ar_peer_hosts_answer(struct ar_peer_hosts *hosts, struct anyrdma_connection *request,
                          uint64_t now_ns);
void ar_peer_hosts_clear(struct ar_peer_hosts *hosts);
