/*
 * The cluster's IP network. The supervisor's own namespace is the switch: a bridge for each rail,
 * and a veth pair from there to each port. Failures end the cluster.
 */
#pragma once

#include "cluster/plan.h"

struct nl_sock;

struct ar_network {
    const struct ar_cluster_plan *plan;
    struct nl_sock *socket;
    int namespace_fd;
};

/* Of the switch's end of a port's cable. */
static inline int ar_network_ifindex(uint16_t lid)
{
    return 0x1000 + lid;
}

/* All of these in the switch's namespace. `host_fd` is the host's network namespace. */

void ar_network_create(struct ar_network *network);
/* Gives a host its interfaces, with the cables unplugged. */
void ar_network_add_host(const struct ar_network *network, uint8_t host, int host_fd);
/* Returns once both ends show the change. */
void ar_network_plug(const struct ar_network *network, uint16_t lid, int host_fd, bool is_plugged);
void ar_network_remove_host(const struct ar_network *network, uint8_t host);
