/* What the local link keeps for one device. */
#pragma once

#include <pthread.h>

#include "core/device/engine.h"
#include "core/host/bus.h"

struct ar_peer;

enum {
    AR_PAIR_BUCKETS = 512,
};

struct ar_local_link {
    struct ar_device *device;
    struct ar_bus_service service;
    struct ar_poll_set poll_set; /* the operations that each engine's poll set starts with */

    /* meeting.c and peer.c */
    pthread_mutex_t peers_lock;
    struct ar_peer *block_owners[AR_BLOCK_COUNT];
    uint64_t reconnect_at_ns[AR_BLOCK_COUNT]; /* after the block's owner did not meet us */
    struct ar_list borrowers;                 /* peers that have our pages */
    _Atomic uint64_t explained_ns;
    /* What is not mapped yet, but will be: see ar_route_prepare(). */
    _Atomic uint32_t unmet_peers;
    _Atomic uint32_t promised_pairs;

    _Atomic uint32_t own_offers; /* only shows ThreadSanitizer the order that a socket gives */

    /* turn.c */
    struct ar_turns {
        pthread_mutex_t lock;
        struct ar_peer *holder; /* may be NULL */
        bool is_running;        /* the holder's errands */
        uint32_t loans;
        uint64_t began_ns;
        uint64_t patience_ns;
        struct ar_list waiting;
        struct ar_task task;
        struct ar_task recount;
    } turns;

    /* pair_table.c */
    pthread_mutex_t pairs_lock;
    struct ar_list pairs_by_serial[AR_PAIR_BUCKETS];
    uint64_t last_serial;
    struct ar_list indirect_pairs;
    struct ar_list direct_pairs; /* in order of `direct_serial` */
    uint64_t last_direct_serial;
    _Atomic uint32_t direct_changes; /* the doorbell's, when the two were last sorted out */
    _Atomic uint32_t direct_count;

    /* groups.c */
    pthread_mutex_t groups_lock;
    struct ar_list memberships;  /* of our own QPs */
    struct ar_list member_cache; /* of every QP on the host, from /proc/net/unix */
    uint64_t cache_expires_ns;
    uint32_t cached_changes; /* in a fabric, in place of that */

    /* spool_reader.c */
    struct ar_list spools;
    struct ar_task spool_task;

    /* xrc_owner.c and xrc_holder.c */
    pthread_mutex_t xrc_lock;    /* of the two lists. Never held while entering an engine */
    struct ar_list xrc_handles;  /* that others have to our QPs */
    struct ar_list xrc_holdings; /* ours, to the QPs of others */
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
