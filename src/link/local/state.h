/* What the local link keeps for one device. */
#pragma once

#include <pthread.h>

#include "core/device/engine.h"
#include "core/host/bus.h"

struct ar_group_member;
struct ar_peer;

struct ar_local_link {
    struct ar_device *device;
    struct ar_bus_service service;
    struct ar_poll_set poll_set; /* the operations of each engine's */

    /* peer.c */
    pthread_mutex_t peers_lock;
    struct ar_list peers;
    struct ar_peer *block_owners[AR_BLOCK_COUNT];
    uint64_t shunned_until_ns[AR_BLOCK_COUNT]; /* after its owner refused our greeting */

    /* registry.c */
    pthread_mutex_t pairs_lock;
    struct ar_list pairs; /* in order of their serials */
    uint64_t last_serial;
    _Atomic uint32_t pair_count;

    /* groups.c */
    pthread_mutex_t groups_lock;
    struct ar_list memberships;
    struct ar_group_census {
        struct ar_group_member *members;
        size_t count;
        size_t capacity;
        uint64_t expires_ns;
    } census;

    struct ar_list xrc_handles; /* handles.c */
    _Atomic bool answering;     /* the progress thread has a descriptor of some region's file */
};

static inline struct ar_local_link *ar_local_link_of(const struct ar_device *device)
{
    return device->port.link_state[AR_LINK_LOCAL];
}
