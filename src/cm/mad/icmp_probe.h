/*
 * Finds out why a host does not answer. A kernel's rdma_cm learns of an absent host from ARP, and
 * of one with no listener from its CM. We send an empty datagram to the host's RoCE port, and
 * read the ICMP error.
 */
#pragma once

#include "cm/mad/loop.h"
#include "core/host/address.h"

/* Zero-initialise it, and set the first three. */
struct ar_cm_icmp {
    struct ar_cm_loop *loop;
    /* ECONNREFUSED: the host is there, but nothing has the port. */
    void (*host_failed)(void *context, const union ibv_gid *host, int error);
    void *context;
    struct ar_cm_icmp_probe {
        struct ar_cm_icmp *icmp;
        struct ar_cm_fd *socket; /* NULL while the slot is free */
        union ibv_gid host;
        struct ar_cm_timer end;
    } probes[16];
};

/* Does nothing while an earlier probe of this host may still be answered. */
void ar_cm_icmp_probe(struct ar_cm_icmp *icmp, const struct ar_address *address);
