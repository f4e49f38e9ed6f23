/*
 * The host: the addresses, the socket names and the rdma_cm ports that its processes share. It is
 * the kernel's network namespace (kernel.h), or a proxy for a process without a network of its own.
 */
#pragma once

#include "base/options.h"
#include "core/host/fabric.h"
#include "core/host/netif.h"

struct ar_device;
struct ar_host;

#define AR_NO_CLAIM UINT64_MAX

/* An int result is 0 or an errno value. Unexpected failures are explained. */
struct ar_host_ops {
    /* Of one interface, or of all if NULL. ENETDOWN means that the port is down. */
    int (*read_netifs)(struct ar_host *host, const char *interface, struct ar_netifs *netifs);
    /* Sets `fd` as ar_netifs_watch() does. NULL in a host that refreshes the ports itself. */
    int (*watch_netifs)(struct ar_host *host, const char *interface, int *fd);
    /* As ar_netifs_find_route(). */
    int (*find_route)(struct ar_host *host, const struct ar_address *address,
                      struct ar_ip_route *route);
    /*
     * Assigns a block of QP numbers, with the rest of its aligned group of AR_DEVICE_BLOCKS, and
     * may lower `max_qps`. NULL if any free block will do.
     */
    int (*assign_block)(struct ar_host *host, uint32_t *block, uint32_t *max_qps);

    /*
     * Claims are numbers that a process holds until it releases them or ends; rdma_cm encodes its
     * ports in them, and calls these under its lock. The host may refuse one that conflicts with
     * another process's. `alone` is for the stricter rule of ephemeral ports. A call may take time
     * for each run of consecutive numbers that some process holds.
     */
    int (*claim)(struct ar_host *host, uint64_t claim, bool alone);
    void (*release)(struct ar_host *host, uint64_t claim);
    /*
     * The lowest claim of another process in [start, end), or AR_NO_CLAIM. NULL in a host that
     * settles all conflicts, and takes each MAD to the process that it is for.
     */
    uint64_t (*find_claim)(struct ar_host *host, uint64_t start, uint64_t end);
};

struct ar_host {
    const struct ar_host_ops *ops;
    const char *socket_prefix; /* of the abstract Unix sockets by which its processes meet */
    const char *fabric_folder; /* if set, they meet there instead, with other hosts' too */
    struct ar_device *devices[AR_MAX_DEVICES + 1]; /* that the program is offered; then NULL */

    void *_Atomic cm; /* its connection manager; in a forked child, at first the parent's */

    /* A forked child starts with zeros from here on. */
    void *_Atomic state;              /* the implementation's */
    struct ar_fabric *_Atomic fabric; /* once it has joined, as it has when a device starts */
};

#define ar_host_for_each_device(host, device)                                              \
    for (struct ar_device *const *device##_at = (host)->devices, *(device) = *device##_at; \
         (device); (device) = *++device##_at)
