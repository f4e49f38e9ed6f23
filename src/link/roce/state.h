/* What the RoCE link keeps for one device. */
#pragma once

#include "link/roce/handover.h"
#include "link/roce/remote.h"

enum {
    AR_MAX_HELD_ACKS = 16,
    AR_SHADOW_BUCKETS = 1024,
};

struct ar_roce_link {
    struct ar_device *device;
    struct ar_carrier *carrier;

    /* receiver.c */
    _Alignas(AR_CACHE_LINE) _Atomic bool busy; /* one thread at a time keeps packets in order */
    _Atomic bool polled;                       /* since the progress thread last looked */
    uint32_t held_count;
    uint32_t held_acks[AR_MAX_HELD_ACKS]; /* QP numbers */
    _Atomic uint64_t catch_up_ns;         /* when the one that is under way began, or 0 */
    uint32_t catch_up_packets;
    uint32_t drops;
    uint64_t counted_drops_ns;
    uint64_t notified_ns;
    uint64_t reviewed_ns;
    _Alignas(AR_CACHE_LINE) _Atomic bool polling;
    bool watched; /* this and the next three are the progress thread's */
    struct ar_watch watch;
    struct ar_task follow_polling;
    struct ar_task attend;

    /* groups.c. The lock is taken inside engines, so never held while entering one. */
    pthread_mutex_t groups_lock;
    struct ar_list groups;

    /* relay.c and relay_service.c. The list is the progress thread's. */
    struct ar_handover_endpoint xrc;
    struct ar_list xrc_shadows;
    struct xrc_shadow *shadow_buckets[AR_SHADOW_BUCKETS]; /* the same, by identity */
    struct ar_task inquiry;

    /* inquiry.c. The list is the progress thread's. */
    struct ar_handover_endpoint inquiries;
    struct ar_list questions;
    struct ar_task answering;

    _Atomic uint32_t mad_psn;
    _Alignas(AR_CACHE_LINE) struct ar_remotes remotes;
};

static inline struct ar_roce_link *ar_roce_link_of(const struct ar_device *device)
{
    return device->port.link_state[AR_LINK_ROCE];
}
