/*
 * A ring pair joins an engine here to an engine of a peer, for all their QPs. It is made on first
 * traffic. Each side has a ring for requests and one for responses. Responses are rare: a request
 * has succeeded once the responder's head has passed it without one.
 */
#pragma once

#include <sched.h>
#include <sys/uio.h>

#include "base/tuning.h"
#include "link/local/bulk_way.h"
#include "link/local/offer.h"
#include "link/local/peer.h"
#include "link/local/ring.h"

struct ar_local_qp;
struct ar_remote_mrs;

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

/* What one side publishes. Groups are two lines apart, since CPUs prefetch cache lines in pairs. */
struct ar_side {
    _Alignas(2 * AR_CACHE_LINE) _Atomic uint32_t request_head;
    _Atomic uint32_t response_head;

    /* The other's `request_head`, as far as it has led to completions here. Stale while watched. */
    _Alignas(2 * AR_CACHE_LINE) _Atomic uint32_t seen_head;

    _Alignas(2 * AR_CACHE_LINE) _Atomic uint32_t bell; /* engine slot and bit; 0 until accepted */
    _Atomic ar_shared_flag starved;                    /* it waits for a head, and must be woken */
    _Atomic ar_shared_flag closed;
    _Atomic ar_shared_flag pulls;       /* it can take a send's data with a system call */
    _Atomic ar_shared_flag goes_direct; /* it has reached, or will reach, the other's memory */
    _Atomic int32_t cpu;                /* where it last moved much data, plus one */

    _Alignas(2 * AR_CACHE_LINE) _Atomic uint64_t busy;
    _Atomic uint64_t atomic_va;
    _Atomic uint32_t overtaken; /* set by the other side: the key whose pages it takes back */
    struct iovec remote[7];     /* of a system call: whole words, and the pieces at either end */
    _Atomic pid_t helper_pid;   /* the thread that last helped with a split copy */
    _Atomic pid_t helper_thread;

    _Alignas(2 * AR_CACHE_LINE) struct ar_offer offer;
};

enum {
    AR_BELL_VALID = 1 << 30,
    AR_BELL_WATCHED = 1 << 29, /* a thread polls the rings, so do not signal */
};

static inline uint32_t ar_bell_slot(uint32_t bell)
{
    return bell / AR_BELL_BITS % AR_ENGINE_SLOTS;
}

struct ar_ring_pair_memory {
    _Atomic ar_shared_flag was_left; /* see ring_area.h */
    struct ar_side sides[2];
    struct ar_ring requests[2];
    struct ar_ring responses[2];
};

/* A reliable request that waits for the responder's head to pass `end`. */
struct ar_outstanding {
    struct ar_qp *qp; /* NULL if the QP has gone back or been detached */
    uint32_t end;
};

/* What the responder did since it last published its head, beyond serving one QP's sends. */
enum ar_batch_mark {
    AR_BATCH_MANY_QPS = 1 << 0,
    AR_BATCH_DATA = 1 << 1,
    AR_BATCH_NAK = 1 << 2,
};

/* The descriptor of one of the peer's completion channels: see channel_fds.h. */
struct ar_channel_fd {
    bool is_used;
    uint16_t bell;
    uint32_t id;
    int fd; /* -1 until the peer has sent it */
};

struct ar_ring_pair {
    struct ar_consumer requests_in;
    struct ar_consumer responses_in;
    struct ar_producer requests_out;
    struct ar_producer responses_out;
    struct ar_side *mine;
    struct ar_side *theirs;
    struct ar_peer *peer;
    const _Atomic uint32_t *remote_life; /* what ar_peer_has_died() reads */
    struct ar_engine *_Atomic engine;    /* NULL once closed */
    uint32_t first_outstanding;
    uint32_t end_outstanding;
    uint32_t signalled_end; /* the position after our last request that gets a completion */
    /* The QP whose next send needs no checks but those of its receive, or NULL: see respond.c. */
    struct ar_qp *admitted;
    uint64_t admitted_qpns;
    uint32_t last_source; /* the QP that the last request came from */
    uint32_t batch_start; /* our head before the requests that are being handled */
    uint8_t batch_flags;  /* of all their records */
    uint8_t batch_marks;
    bool is_impatient;    /* `backstop` was last set by a poller */
    bool left_to_program; /* the peer's progress thread was not woken for our last request */
    bool watched;
    bool needs_fence; /* the peer's, nearer at hand */
    bool attended;    /* the progress thread polls it during a stream */
    bool bulky;       /* large one-sided requests have come since that thread last looked */
    bool goes_direct;
    bool starved;
    bool broken;       /* the peer wrote an invalid record */
    bool lost_contact; /* with a live peer, which may still be handling our requests */
    bool stalled;      /* the peer is stopped, so unreliable messages go to spools */

    uint32_t remote_engine;
    uint32_t bit;
    uint32_t by_value;         /* sends that must still carry their data */
    uint32_t backstop_head;    /* the peer's, when `backstop` was set */
    uint32_t traffic_seen;     /* when idle ring pairs were last looked for */
    bool was_written;          /* the peer's last write came through the ring, after our last one */
    uint64_t answer_by_ns;     /* see AR_ANSWER_NS; else 0 */
    uint64_t passive_until_ns; /* one-sided requests avoid the ring until then; or 0 */
    uint64_t passive_ns;       /* how long they did so the last time */
    uint64_t stalled_ns;       /* when that began */
    uint64_t full_since_ns;    /* 0 unless an unreliable message waits for room */
    uint64_t parked_until_ns;  /* 0 unless the first request waits for a receive */
    uint64_t serial;
    uint64_t bulk_ns; /* when `bulky` was last found set */
    uint32_t channel_misses;
    uint32_t offer_seen; /* the serial of the peer's last split copy */
    struct ar_split_history splits;
    struct ar_bulk_way bulk_way;
    struct ar_remote_mrs *remote_mrs;
    char *bounce; /* for system calls; NULL until one needs it */
    struct ar_ring_area *area;
    struct ar_ring_pair_memory *memory;
    struct ar_timer unpark;
    struct ar_timer backstop;
    struct ar_channel_fd channel_fds[4];
    struct ar_list qps;
    struct ar_list waiting; /* QPs that wait for the peer's head to move */
    struct ar_list bit_node;
    struct ar_list serial_node;
    struct ar_list peer_node;
    struct ar_list direct_node;
    uint64_t direct_serial; /* 0 until the peer is known to go direct */
    _Atomic uint32_t references;
    struct ar_task disposal;
    struct ar_outstanding outstanding[AR_RING_LINES];
};

enum {
    AR_MAX_WATCHED = 8,
    AR_ROUTE_CACHE = 64,
};

/* The local link's state in an engine. */
struct ar_local_poll_set {
    struct ar_poll_set ops;
    struct ar_engine *engine;
    struct ar_ring_pair *_Atomic watched[AR_MAX_WATCHED + 1]; /* up to the first NULL */
    uint32_t watched_count;
    uint32_t pair_count;
    bool is_promised;       /* it has none, but a connected QP that will need one */
    uint64_t deferred_bits; /* of ring pairs to watch once the engine counts as polled */
    struct ar_timer idle_timer;
    struct ar_ring_pair *recent[AR_ROUTE_CACHE]; /* by block of QP numbers */
    struct ar_list pairs[AR_BELL_BITS];
    struct ar_list xrc_shadows;
};

static inline struct ar_local_poll_set *ar_local_poll_set_of(const struct ar_engine *engine)
{
    return (struct ar_local_poll_set *)ar_load_stable(&engine->poll_set);
}

/* The bell bit of an engine's ring pairs to that engine of the peer. */
static inline uint32_t ar_ring_pair_bit(const struct ar_peer *peer, uint32_t remote_engine)
{
    return (uint32_t)(peer->instance + remote_engine) % AR_BELL_BITS;
}

/* From inside it. */
static inline struct ar_engine *ar_ring_pair_engine(const struct ar_ring_pair *pair)
{
    return ar_load_stable(&pair->engine);
}

/* The type of QP that a request is for. */
AR_INLINE enum ibv_qp_type ar_record_type(uint8_t flags)
{
    if (flags & AR_RECORD_RELIABLE)
        return flags & AR_RECORD_ADDRESSED ? IBV_QPT_XRC_RECV : IBV_QPT_RC;
    return flags & AR_RECORD_ADDRESSED ? IBV_QPT_UD : IBV_QPT_UC;
}

AR_INLINE bool ar_ring_pair_awaits_head(const struct ar_ring_pair *pair)
{
    return pair->first_outstanding != pair->end_outstanding || pair->starved;
}

/*
 * Whether it is worth reading the peer's head at each poll. That takes the line from the peer, and
 * so delays its reply, which would have brought the head along.
 */
AR_INLINE bool ar_ring_pair_needs_head(const struct ar_ring_pair *pair)
{
    return ar_position_before(pair->requests_out.head, pair->signalled_end) || pair->starved;
}

/* Whether the peer has acknowledged or answered anything that we have not seen. */
AR_INLINE bool ar_ring_pair_has_outcomes(const struct ar_ring_pair *pair)
{
    return ar_load_relaxed(&pair->theirs->request_head) != pair->requests_out.head ||
           ar_ring_peek(&pair->responses_in);
}

AR_INLINE bool ar_ring_pair_has_requests(const struct ar_ring_pair *pair)
{
    return ar_ring_peek(&pair->requests_in) || ar_offer_is_open(&pair->theirs->offer);
}

/* Whether the peer says that one of its threads is polling the ring pair. */
static inline bool ar_ring_pair_is_served(const struct ar_ring_pair *pair)
{
    const uint32_t bell = ar_load_relaxed(&pair->theirs->bell);

    return (bell & AR_BELL_WATCHED) ||
           ar_load_relaxed(&ar_doorbell_bell(pair->peer->doorbell, ar_bell_slot(bell))->polling);
}

static inline bool ar_ring_pair_prefers_ring(struct ar_ring_pair *pair)
{
    const struct ar_engine *engine = ar_ring_pair_engine(pair);

    return ar_bulk_prefers_ring(
        &pair->bulk_way, ar_load_relaxed(&engine->counters[AR_COUNT_SENT_BYTES]), ar_now_ns());
}

static inline void ar_ring_pair_publish_cpu(const struct ar_ring_pair *pair)
{
    const int32_t cpu = sched_getcpu() + 1;

    if (ar_load_relaxed(&pair->mine->cpu) != cpu)
        ar_store_relaxed(&pair->mine->cpu, cpu);
}

/* If so, waiting for the peer or helping it only takes its core away. */
static inline bool ar_ring_pair_shares_cpu(const struct ar_ring_pair *pair)
{
    return ar_load_relaxed(&pair->theirs->cpu) == sched_getcpu() + 1;
}

/* Call before any direct access: the owner checks `busy` only in ring pairs with this flag. */
static inline void ar_ring_pair_go_direct(struct ar_ring_pair *pair)
{
    if (ar_likely(pair->goes_direct))
        return;
    pair->goes_direct = true;
    pair->mine->goes_direct = true;
    pair->peer->doorbell->direct_changes++;
    ar_full_fence();
}

/* Steps a copy of `requests_in` over the next request that waits there. False if there is none. */
static inline bool ar_ring_pair_look_ahead(const struct ar_ring_pair *pair,
                                           struct ar_consumer *ring, struct ar_header *header)
{
    if (ring->head - pair->requests_in.head >= AR_RING_LINES || !ar_ring_peek(ring) ||
        !ar_record_read_header(ring->next, header))
        return false;
    ar_ring_consume(ring, header->length);
    return true;
}
