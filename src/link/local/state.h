/* What the local link keeps for one device. */
#pragma once

#include <pthread.h>

#include "core/device/engine.h"
#include "core/host/bus.h"

struct ar_peer;

struct ar_local_link {
    struct ar_device *device;
    struct ar_bus_service service;
    struct ar_poll_set poll_set; /* the operations that each engine's poll set starts with */

    /* peer.c */
    pthread_mutex_t peers_lock;
    struct ar_list peers;
    struct ar_peer *block_owners[AR_BLOCK_COUNT];
    uint64_t reconnect_at_ns[AR_BLOCK_COUNT]; /* after the block's owner refused our HELLO */

    /* pair_table.c */
    pthread_mutex_t pairs_lock;
    struct ar_list pairs; /* in order of their serials */
    uint64_t last_serial;
    _Atomic uint32_t pair_count;

    /* groups.c */
    pthread_mutex_t groups_lock;
    struct ar_list memberships;  /* of our own QPs */
    struct ar_list member_cache; /* of every QP on the host, from /proc/net/unix */
    uint64_t cache_expires_ns;

    /* spool_reader.c */
    struct ar_list spools;
    struct ar_task spool_task;

    /* xrc_owner.c and xrc_holder.c */
    pthread_mutex_t xrc_lock;    /* of the two lists. Never held while entering an engine */
    struct ar_list xrc_handles;  /* that others have to our QPs */
    struct ar_list xrc_holdings; /* ours, to the QPs of others */
    struct ar_task xrc_task;     /* repeats news that found a socket full */
    pthread_mutex_t heir_lock;
    struct ar_device *heir;               /* made, but without a block so far */
    int (*add)(struct ar_device *device); /* gives a device this link */

    _Atomic uint32_t channel_fd_count; /* channel_fds.c */
    _Atomic bool lending;              /* the progress thread has a region's file open for a peer */
};

static inline struct ar_local_link *ar_local_link_of(const struct ar_device *device)
{
    return device->port.link_state[AR_LINK_LOCAL];
}
