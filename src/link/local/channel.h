/*
 * A channel joins an engine here to an engine of a peer, for all their QPs. It is made on first
 * traffic. Each side has a lane for requests and one for responses. Responses are rare: a request
 * has succeeded once the responder's head has passed it without one.
 */
#pragma once

#include <sched.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "core/engine.h"
#include "link/local/bulk_way.h"
#include "link/local/lane.h"
#include "link/local/offer.h"
#include "link/local/peer.h"

enum ar_way {
    AR_WAY_MAPPED = 1,
    AR_WAY_MAPPED_ATOMIC,
    AR_WAY_SYSTEM_CALL,
};

/* A direct access in progress: see direct.h. */
union ar_busy {
    uint64_t word; /* 0 while idle */
    struct {
        uint32_t qpn : 24;
        uint32_t way : 8;
        uint32_t key;
    };
};

/* What one side tells the other. Far apart, since CPUs fetch cache lines in pairs. */
struct ar_side {
    _Alignas(2 * AR_CACHE_LINE) _Atomic uint32_t request_head;
    _Atomic uint32_t response_head;

    _Alignas(2 * AR_CACHE_LINE) _Atomic uint32_t bell; /* 0 until this side has the channel */
    _Atomic ar_shared_flag starved;                    /* it waits for room in a lane */
    _Atomic ar_shared_flag closed;
    _Atomic ar_shared_flag pulls;       /* it can take a send's data with a system call */
    _Atomic ar_shared_flag goes_direct; /* it has reached, or will reach, the other's memory */
    _Atomic int32_t cpu;                /* where it last moved much data, plus one */

    _Alignas(2 * AR_CACHE_LINE) _Atomic uint64_t busy;
    _Atomic uint64_t atomic_host;
    _Atomic uint32_t overtaken; /* set by the other side: the key whose pages it takes back */
    struct iovec remote[7];     /* of a system call: whole words, and the pieces at either end */
    _Atomic pid_t helper_pid;   /* who last took a part of a split copy */
    _Atomic pid_t helper_thread;

    _Alignas(2 * AR_CACHE_LINE) struct ar_offer offer;
};

enum {
    AR_BELL_VALID = 1 << 30,
    AR_BELL_WATCHED = 1 << 29, /* a polling thread looks at the lanes, so do not ring */
};

static inline uint32_t ar_bell_slot(uint32_t bell)
{
    return bell / AR_BELL_BITS % AR_ENGINE_SLOTS;
}

struct ar_channel_memory {
    /* Within one process both ends use one mapping, which ThreadSanitizer can follow. */
    _Atomic ar_shared_flag has_two_users;
    struct ar_side sides[2];
    struct ar_lane requests[2];
    struct ar_lane responses[2];
};

/* A reliable request that waits for the responder's head to pass `end`. */
struct ar_flight {
    struct ar_qp *qp; /* NULL if it no longer does */
    uint32_t end;
};

struct ar_channel {
    struct ar_consumer requests_in;
    struct ar_consumer responses_in;
    struct ar_producer requests_out;
    struct ar_producer responses_out;
    struct ar_side *mine;
    struct ar_side *theirs;
    struct ar_peer *peer;
    struct ar_engine *_Atomic engine; /* NULL once closed */
    uint32_t first_flight;
    uint32_t end_flight;
    uint32_t patience;     /* polls to wait for an acknowledgement that rides on a reply */
    uint32_t waited_polls; /* since the peer's head last moved */
    uint32_t active_at;    /* the engine's count of polls */
    bool replied;          /* a request came since our last one */
    bool watched;
    bool attended; /* the progress thread looks at it all the time */
    bool bulky;    /* large one-sided requests have come since that thread last looked */
    bool goes_direct;
    bool starved;
    bool broken;  /* the peer wrote nonsense */
    bool severed; /* we lost touch with a live peer, which may still be handling our requests */
    bool stalled; /* the peer has stopped taking datagrams */

    uint32_t remote_engine;
    uint32_t bit;
    uint32_t by_value;     /* sends that must still carry their data */
    uint32_t passive_for;  /* small one-sided requests that should avoid the lane */
    uint32_t passive_span; /* ... the next time that the peer turns out not to poll */
    uint64_t nudge_at_ns;
    uint64_t parked_until_ns; /* 0 unless the first request waits for a receive */
    uint64_t serial;
    uint64_t bulk_ns;    /* when `bulky` was last found set */
    uint32_t offer_seen; /* its serial */
    struct ar_split_history splits;
    struct ar_bulk_way bulk_way;
    struct ar_views *views;
    char *bounce; /* for system calls; NULL until one needs it */
    struct ar_channel_memory *memory;
    struct ar_timer unpark;
    struct ar_list connections;
    struct ar_list waiting; /* connections that wait for the peer's head to move */
    struct ar_list bit_node;
    struct ar_list registry_node;
    _Atomic uint32_t references;
    struct ar_task disposal;
    struct ar_flight flights[AR_LANE_LINES];
};

enum {
    AR_MAX_WATCHED = 8,
    AR_ROUTE_CACHE = 64,
};

/* The local link's state in an engine. */
struct ar_switchboard {
    uint32_t watched_count;
    uint32_t next_bit;
    uint64_t deferred_bits; /* of channels to watch once the engine counts as polled */
    struct ar_channel *watched[AR_MAX_WATCHED];
    struct ar_channel *recent[AR_ROUTE_CACHE]; /* by block of QP numbers */
    struct ar_list channels[AR_BELL_BITS];
    struct ar_list stand_ins;
};

enum ar_route {
    AR_ROUTE_READY,
    AR_ROUTE_PENDING, /* the peer is there, but has not answered yet */
    AR_ROUTE_ABSENT,
};

static inline struct ar_switchboard *ar_switchboard_of(const struct ar_engine *engine)
{
    return engine->link_state[AR_LINK_LOCAL];
}

static inline struct ar_engine *ar_channel_engine(const struct ar_channel *channel)
{
    return ar_load_relaxed(&channel->engine);
}

/* channel.c, inside the engine. */

/* Finds or makes the channel to the engine that has a QP or an XRC SRQ. */
enum ar_route ar_channel_route(struct ar_engine *engine, uint32_t number,
                               struct ar_channel **found);
void ar_channel_close(struct ar_channel *channel);
void ar_switchboard_dissolve(struct ar_engine *from, struct ar_engine *into);

/* channel.c, on the progress thread. */

bool ar_channel_accept(struct ar_peer *peer, const struct ar_message *offer, int fd);
bool ar_channel_is_with(const struct ar_channel *channel, const void *peer);
void ar_channels_close_peer(const struct ar_peer *peer);

/* registry.c: every open channel of the process, for those who are outside its engine. */

void ar_registry_add(struct ar_channel *channel);
void ar_registry_remove(struct ar_channel *channel);
/* The first channel with a serial above `after` that matches, with a reference; or NULL. */
struct ar_channel *ar_registry_find(uint64_t after,
                                    bool (*matches)(const struct ar_channel *, const void *),
                                    const void *argument);
void ar_channel_memory_release(struct ar_channel_memory *memory, const struct ar_peer *peer);
void ar_channel_release(struct ar_channel *channel);
/* The same without a call of free() or munmap(), for use inside an allocator's madvise. */
void ar_channel_release_later(struct ar_channel *channel);
/* NULL if the channel has been closed. */
struct ar_engine *ar_channel_enter(const struct ar_channel *channel);

/* serve.c, inside the engine. */

bool ar_switchboard_serve(struct ar_engine *engine);
void ar_switchboard_unwatch(struct ar_engine *engine);
/* Handles all that has arrived. May close the channel. */
void ar_channel_drain(struct ar_channel *channel);
void ar_channel_watch(struct ar_channel *channel);
void ar_channel_drop_watch(struct ar_channel *channel);
void ar_channel_publish_bell(const struct ar_channel *channel);
void ar_channel_starve(struct ar_channel *channel);
void ar_channel_ring(const struct ar_channel *channel, bool only_if_starved);

/* Whether a thread of the peer's claims to look at the channel all the time. */
static inline bool ar_channel_is_served(const struct ar_channel *channel)
{
    const uint32_t bell = ar_load_relaxed(&channel->theirs->bell);

    return (bell & AR_BELL_WATCHED) ||
           ar_load_relaxed(&channel->peer->doorbell->bells[ar_bell_slot(bell)].polling);
}

static inline bool ar_channel_prefers_lane(struct ar_channel *channel)
{
    const struct ar_engine *engine = ar_channel_engine(channel);

    return ar_bulk_prefers_lane(
        &channel->bulk_way, ar_load_relaxed(&engine->counters[AR_COUNT_SENT_BYTES]), ar_now_ns());
}

static inline void ar_channel_publish_cpu(const struct ar_channel *channel)
{
    const int32_t cpu = sched_getcpu() + 1;

    if (ar_load_relaxed(&channel->mine->cpu) != cpu)
        ar_store_relaxed(&channel->mine->cpu, cpu);
}

/* If so, waiting for the peer or helping it only takes its core away. */
static inline bool ar_channel_shares_cpu(const struct ar_channel *channel)
{
    return ar_load_relaxed(&channel->theirs->cpu) == sched_getcpu() + 1;
}

/* Before the first direct access: the owner looks for the flag only in channels that say so. */
static inline void ar_channel_go_direct(struct ar_channel *channel)
{
    if (ar_likely(channel->goes_direct))
        return;
    channel->goes_direct = true;
    channel->mine->goes_direct = true;
    ar_full_fence();
}

/* Makes every thread of every peer pass a barrier, unless they fence for themselves. */
void ar_fence_peers(void);

/* Between a store and a load that the peer mirrors around ar_fence_peers(). */
AR_INLINE void ar_light_fence(const struct ar_peer *peer)
{
    if (ar_unlikely(peer->needs_fence))
        ar_full_fence();
    atomic_signal_fence(memory_order_seq_cst);
}

/* Tells the peer to look at the channel, unless it does so anyway. */
AR_INLINE void ar_channel_notify(const struct ar_channel *channel, bool only_if_starved)
{
    ar_light_fence(channel->peer);
    if (!(ar_load_relaxed(&channel->theirs->bell) & AR_BELL_WATCHED))
        ar_channel_ring(channel, only_if_starved);
}
