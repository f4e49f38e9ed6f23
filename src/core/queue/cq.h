/* Completion queues. */
#pragma once

#include "core/device/engine.h"
#include "core/memory/queue_memory.h"

/* Polling an entry frees `slots` places in the queue that it came from, as on an adapter. */
struct ar_cqe {
    struct ibv_wc wc;
    uint32_t *retired;
    uint32_t slots;
};

/* What only the extended interface reads, kept apart so that a CQE fills one cache line. */
struct ar_cqe_extra {
    uint64_t timestamp_ns;
    struct ibv_wc_tm_info tag_info;
};

struct ar_comp_channel {
    struct ibv_comp_channel ibv;
    struct ar_object object;
    struct ar_event_queue events;
    struct ar_list cqs;           /* under the queue's lock */
    _Atomic bool waits_are_short; /* so that spinning is likely to save a sleep */
};

enum ar_arming {
    AR_UNARMED,
    AR_ARMED_SOLICITED,
    AR_ARMED,
};

struct ar_cq {
    union {
        struct ibv_cq ibv;
        struct ibv_cq_ex ex;
    };
    char room_for_newer_fields[128];
    struct ar_member member;
    struct ar_cqe *entries;
    struct ar_cqe_extra *extras; /* NULL unless the program asked for such fields */
    uint32_t mask;
    uint32_t capacity; /* 0 once it has overrun */
    uint32_t pushed;
    uint32_t polled;
    enum ar_arming arming;
    bool ignore_overrun;
    bool single_threaded;

    /* Between ibv_start_poll and ibv_end_poll, when the engine is not held. */
    struct ar_guard_thread *_Atomic batch_owner;
    struct ibv_wc current;
    struct ar_cqe_extra current_extra;

    struct ibv_moderate_cq moderation;
    uint32_t moderated_count; /* completions whose event the moderation delays */
    struct ar_timer moderation_timer;
    struct ar_timer overrun_timer;

    struct ar_object object;
    struct ar_list channel_node;
    struct ar_pd *parent_domain;
    struct ar_queue_memory memory;
    struct ar_event_source async_events;
    struct ar_event_source completion_events;
};

static inline struct ar_comp_channel *ar_to_comp_channel(struct ibv_comp_channel *channel)
{
    return ar_container_of(channel, struct ar_comp_channel, ibv);
}

static inline struct ar_cq *ar_to_cq(struct ibv_cq *cq)
{
    return (struct ar_cq *)cq;
}

/* The slow paths of ar_cq_reserve() and ar_cq_commit(). */
struct ar_cqe *ar_cq_overrun(struct ar_cq *cq);
void ar_cq_notify(struct ar_cq *cq, bool solicited);
void ar_cq_stamp(struct ar_cq *cq);

/* The place for the next entry. Fill it and commit, unless it is NULL: the CQ has overrun. */
AR_INLINE struct ar_cqe *ar_cq_reserve(struct ar_cq *cq)
{
    if (ar_unlikely(cq->pushed - cq->polled >= cq->capacity))
        return ar_cq_overrun(cq);
    return &cq->entries[cq->pushed & cq->mask];
}

/* Callers pass `solicited` for an error too, as ibv_req_notify_cq(3) requires. */
AR_INLINE void ar_cq_commit(struct ar_cq *cq, bool solicited)
{
    if (ar_unlikely(cq->extras))
        ar_cq_stamp(cq);
    cq->pushed++;
    if (ar_unlikely(cq->arming))
        ar_cq_notify(cq, solicited);
}

/* The same for the receive of a tagged message. */
void ar_cq_commit_tagged(struct ar_cq *cq, bool solicited, struct ibv_wc_tm_info info);

/* Removes the entries of a QP, or if `qpn` is 0 those that would free slots at `retired`. */
void ar_cq_purge(struct ar_cq *cq, uint32_t qpn, const uint32_t *retired);

void ar_cq_disarm(struct ar_cq *cq);
/* The timer that ends a moderation period. */
void ar_cq_end_moderation(struct ar_timer *timer);
