/*
 * Completion queues. The engine pushes entries, and pollers take them behind a guard of their own,
 * so that neither waits for the other. But a poller that finds the CQ empty and serves the engine
 * itself gets what then completes straight into its array, the sink.
 */
#pragma once

#include "core/device/engine.h"
#include "core/memory/queue_memory.h"

/* The places of a queue that polls have freed. They are counted apart, so that few adds lock. */
struct ar_retired {
    _Atomic uint32_t by_poller; /* with the guard of the queue's first CQ */
    _Atomic uint32_t by_engine;
    _Atomic uint32_t by_anyone;
};

/* In `slots`: they count in `by_anyone`. */
#define AR_SHARED_SLOTS (UINT32_C(1) << 31)

static inline uint32_t ar_retired_count(const struct ar_retired *retired)
{
    return retired->by_poller + retired->by_engine + retired->by_anyone;
}

/* Inside the engine, while no CQ has an entry of that queue. */
static inline void ar_retired_set(struct ar_retired *retired, uint32_t count)
{
    ar_add_release(&retired->by_engine, count - ar_retired_count(retired));
}

/* Polling an entry frees `slots` places in the queue that it came from, as on an adapter. */
struct ar_cqe {
    struct ibv_wc wc;
    struct ar_retired *retired;
    uint32_t slots;
};

/* What only the extended interface reads, kept apart so that a CQE fills one cache line. */
struct ar_cqe_extra {
    uint64_t timestamp_ns;
    uint64_t wall_clock_ns;
    struct ibv_wc_tm_info tag_info;
};

struct ar_cq;

/* A layer that keeps completions back, and adds them later. Both run inside the engine. */
struct ar_cq_gate {
    /* Gets each entry that is committed. It copies it, and calls ar_cq_publish() in its own time.
     */
    void (*take)(struct ar_cq *cq, const struct ar_cqe *entry, bool solicited,
                 struct ibv_wc_tm_info info);
    /* Publishes all that it has. */
    void (*open)(struct ar_cq *cq);
};

struct ar_cq {
    union {
        struct ibv_cq ibv;
        struct ibv_cq_ex ex;
    };
    char room_for_newer_fields[128];
    /* Changed only with both guards. */
    struct ar_member member;
    struct ar_cqe *entries;
    struct ar_cqe_extra *extras; /* NULL unless the program asked for such fields */
    uint32_t mask;
    bool ignore_overrun;
    bool single_threaded;
    bool has_wall_clock;
    bool is_unguarded; /* the one thread that uses it is the only one that ever removes entries */

    /* The engine's. */
    _Alignas(AR_CACHE_LINE) _Atomic uint32_t pushed;
    uint32_t end;           /* there is room up to here, and maybe more by now */
    uint32_t capacity;      /* 0 once it has overrun */
    uint32_t solicited_end; /* after the last entry that was solicited, or an error */
    union {
        struct {
            uint8_t arming; /* enum ar_arming */
            bool stamps;
            bool has_overrun;
            bool has_gate;
        };
        uint32_t is_special;
    };
    struct ibv_wc *sink; /* its next place */
    int sunk;
    int sink_size; /* 0 outside a poll, and once an entry has gone into the CQ */

    /* The pollers'. */
    _Alignas(AR_CACHE_LINE) struct ar_guard guard;
    _Atomic uint32_t polled;
    /* Between ibv_start_poll and ibv_end_poll, when the guard is not held. */
    struct ar_guard_thread *_Atomic batch_owner;
    struct ibv_wc current;
    struct ar_cqe_extra current_extra;

    /* The engine's again: see channel.h. */
    _Atomic uint32_t *arming_word; /* NULL unless peers can signal its channel */
    uint16_t place;                /* as in struct ar_wake_record */
    struct ibv_moderate_cq moderation;
    uint16_t lateness_us;          /* of its next event, if it has a gate */
    _Atomic uint32_t notified_end; /* the entries before this came before its last event */
    uint32_t moderated_count;      /* completions whose event the moderation delays */
    struct ar_timer moderation_timer;
    struct ar_timer rescue_timer;
    uint32_t times_emptied; /* the channel's, when that timer was set */
    struct ar_timer overrun_timer;
    struct ar_cq_gate *gate; /* freed with the CQ */

    struct ar_object object;
    struct ar_list channel_node;
    struct ar_pd *parent_domain;
    struct ar_queue_memory memory;
    struct ar_event_source async_events;
    struct ar_event_source completion_events;
};

static inline struct ar_cq *ar_to_cq(struct ibv_cq *cq)
{
    return (struct ar_cq *)cq;
}

/* Raises the event, and has its QPs fail. */
void ar_cq_overrun(struct ar_cq *cq);

/* The slow paths of ar_cq_reserve() and ar_cq_commit(). */
bool ar_cq_make_room(struct ar_cq *cq);
void ar_cq_commit_special(struct ar_cq *cq, bool solicited);

/* The place for the next entry. Fill it and commit, unless it is NULL: the CQ has overrun. */
AR_INLINE struct ar_cqe *ar_cq_reserve(struct ar_cq *cq)
{
    const uint32_t pushed = ar_load_stable(&cq->pushed);

    cq->sink_size = 0;
    if (ar_unlikely(pushed == cq->end) && !ar_cq_make_room(cq))
        return NULL;

    struct ar_cqe *entry = &cq->entries[pushed & cq->mask];
    if (!entry)
        __builtin_unreachable(); /* spares the caller's test */
    return entry;
}

/* Callers pass `solicited` for an error too, as ibv_req_notify_cq(3) requires. */
AR_INLINE void ar_cq_commit(struct ar_cq *cq, bool solicited)
{
    if (ar_unlikely(cq->is_special || solicited))
        ar_cq_commit_special(cq, solicited);
    else
        ar_add_release(&cq->pushed, 1); /* pairs with a poller's load */
}

/* In place of both, if the sink has room: the completion is polled as it is made. */
AR_INLINE bool ar_cq_has_sink(const struct ar_cq *cq)
{
    return ar_likely(cq->sunk < cq->sink_size);
}

AR_INLINE struct ibv_wc *ar_cq_sink(struct ar_cq *cq, struct ar_retired *retired, uint32_t slots)
{
    ar_add_release(&retired->by_engine, slots);
    cq->sunk++;
    return cq->sink++;
}

/* A commit for the receive of a tagged message. */
void ar_cq_commit_tagged(struct ar_cq *cq, bool solicited, struct ibv_wc_tm_info info);
/* A commit that passes no gate. */
void ar_cq_publish(struct ar_cq *cq, bool solicited, struct ibv_wc_tm_info info);

AR_INLINE void ar_retire(struct ar_retired *retired, uint32_t slots)
{
    if (ar_unlikely(slots & AR_SHARED_SLOTS))
        retired->by_anyone += slots - AR_SHARED_SLOTS;
    else
        ar_add_release(&retired->by_poller, slots);
}

/* With the CQ's guard: removes the oldest entry. */
AR_INLINE void ar_cq_take(struct ar_cq *cq, struct ibv_wc *wc)
{
    const struct ar_cqe *entry = &cq->entries[ar_load_stable(&cq->polled) & cq->mask];
    struct ar_retired *retired = entry->retired;
    const uint32_t slots = entry->slots;

    *wc = entry->wc;
    /* In this order, or a request that takes a freed slot could still find the CQ full. */
    ar_add_release(&cq->polled, 1);
    ar_retire(retired, slots);
}

/* Removes the entries of a QP, or if `qpn` is 0 those that would free slots at `retired`. */
void ar_cq_purge(struct ar_cq *cq, uint32_t qpn, const struct ar_retired *retired);
