/*
 * A QP on the local link. A responder that cannot take a request says so, and refuses that QP's
 * later requests until one is marked as resuming; the requester goes back and sends them again.
 */
#pragma once

#include "link/local/grace.h"
#include "link/local/ring_pair.h"

/* What the destination QP lets us do directly, as last read from the peer's directory. */
struct ar_grant {
    const _Atomic uint64_t *record;
    uint64_t word; /* which the record holds for as long as this is valid */
    uint32_t pd_id;
    uint32_t access; /* IBV_ACCESS_REMOTE_*; 0 if the rest is not set */
};

struct ar_local_qp {
    /* As requester. */
    struct ar_qp *qp;
    struct ar_ring_pair *pair;
    struct ar_ring_pair *open_pair; /* the same while nothing holds a new request back, else NULL */
    uint64_t busy_qpn;              /* the destination, as union ar_busy has it */
    uint64_t qpns;                  /* of a connected QP's records */
    uint32_t target;                /* the QP or XRC SRQ that `pair` leads to */
    uint32_t offset;                /* of the request at sq.next: bytes sent */
    uint32_t last_end;              /* the position after our last record */
    uint32_t message_end;           /* ... and after the last one that takes a receive */
    uint32_t ring_lines;            /* how much of the ring it may fill */
    uint8_t flags;                  /* for the next record */
    bool handed_over;               /* to a polling thread, which must not pass it on */
    bool paused;                    /* until the timer fires, or else until its errand runs */
    bool is_last_try;               /* for a destination that is absent */
    bool giving_up;                 /* the timer fails the request */
    bool result_lost; /* an atomic has run, but its buffer faulted: it must not run again */
    uint32_t retried; /* the request that these two are about */
    uint32_t rnr_count;
    uint64_t retrying_since_ns; /* 0 unless the destination has been absent since then */
    uint64_t awaited_since_ns;  /* 0 unless we wait for memory, or for the peer to read a spool */
    uint32_t member;            /* the last QP of a multicast group that got the request */
    uint32_t under_way;         /* the request that `offset` and `member` are about */
    struct ar_grant grant;
    /* In the doorbell of the destination QP's process; of a shadow, in that of its target's. */
    struct ar_bypassed *bypassed;
    struct ar_timer timer;
    struct ar_list pair_node;
    struct ar_list waiting_node;
    struct ar_list spools;

    /* As responder. */
    uint64_t inbound; /* serial of the pair that we accept requests from; 0 after a NAK */
    struct ar_ring_pair *admitted_by; /* that pair, while this QP is its `admitted` */
    uint32_t expected;                /* bytes that the unfinished message still lacks */
    bool refuses_next;                /* the tail of a split write faulted, so NAK its record */
    bool flowing; /* a message found a receive, and no wait for one has run out since */
    struct ar_grace grace;
};

static inline struct ar_local_qp *ar_local_qp_of(const struct ar_qp *qp)
{
    return qp->link_state[AR_LINK_LOCAL];
}

AR_INLINE bool ar_local_qp_has_room(const struct ar_local_qp *local_qp,
                                    const struct ar_producer *ring, uint32_t body_bytes)
{
    return ring->tail - ring->head + ar_record_lines(body_bytes) < local_qp->ring_lines;
}

/* A message has found a receive. */
AR_INLINE void ar_local_qp_note_receive(struct ar_local_qp *local_qp)
{
    local_qp->flowing = true;
    local_qp->grace.messages++;
}

/* A direct access must not overtake a request of the same QP that is still in the ring. */
AR_INLINE bool ar_local_qp_is_ring_clear(const struct ar_qp *qp, const struct ar_local_qp *local_qp)
{
    const struct ar_ring_pair *pair = local_qp->pair;

    if (ar_likely(local_qp->flags & AR_RECORD_RELIABLE))
        return qp->sq.next == qp->sq.completed;
    return local_qp->last_end - pair->requests_out.head - 1 >= AR_RING_LINES ||
           !ar_position_before(ar_load_acquire(&pair->theirs->request_head), local_qp->last_end);
}

/* The next request of the pair's admitted QP goes through all checks again. */
static inline void ar_ring_pair_dismiss(struct ar_ring_pair *pair)
{
    if (pair && pair->admitted) {
        ar_local_qp_of(pair->admitted)->admitted_by = NULL;
        pair->admitted = NULL;
    }
}

/* A request was carried out without its destination QP. */
AR_INLINE void ar_local_qp_count_bypass(const struct ar_qp *qp, const struct ar_local_qp *local_qp,
                                        uint32_t length)
{
    struct ar_bypassed *bypassed = local_qp->bypassed;

    if (ar_unlikely(length > qp->mtu_bytes))
        ar_add_relaxed(&bypassed->packets, ar_qp_count_packets(qp, length) - 1);
    ar_add_relaxed(&bypassed->packets, 1);
    ar_add_release(&bypassed->bytes, length);
}

/* What the QP's peer has done so since it was connected. Not for a shadow. */
static inline struct ar_bypassed *ar_local_qp_bypassed(const struct ar_qp *qp)
{
    return &qp->device->doorbell->bypassed[ar_number_slot(qp->number)];
}

/* Each request has retries of its own. */
static inline void ar_local_qp_begin_retry(struct ar_local_qp *local_qp)
{
    if (local_qp->retried == local_qp->qp->sq.completed)
        return;
    local_qp->retried = local_qp->qp->sq.completed;
    local_qp->rnr_count = 0;
    local_qp->retrying_since_ns = 0;
}

/* Operations of the link. */
void ar_local_qp_open_path(struct ar_qp *qp);
void ar_local_qp_await_completions(struct ar_qp *qp);
int ar_local_qp_attach(struct ar_qp *qp);
void ar_local_qp_detach(struct ar_qp *qp);
uint32_t ar_local_qp_expected_psn(const struct ar_qp *qp);
void ar_local_qp_port_disabled(struct ar_qp *qp);

/* Detaches the QP from its ring pair, and from its outstanding requests there. */
void ar_local_qp_unbind(struct ar_local_qp *local_qp);
/* Sends nothing for that long. */
void ar_local_qp_pause(struct ar_local_qp *local_qp, uint64_t delay_ns);
/* Pauses the QP, each time for longer. */
void ar_local_qp_await_peer(struct ar_local_qp *local_qp);
/* Pauses it until the peer takes an offer of a ring pair, or has ended. */
void ar_local_qp_await_turn(struct ar_local_qp *local_qp, struct ar_peer *peer);
/* Waits for room in the ring. Returns AR_SEND_BLOCKED. */
enum ar_send_result ar_local_qp_wait(struct ar_local_qp *local_qp);
/* Go-back-N: resends from the oldest incomplete request, after a delay. */
void ar_local_qp_retry(struct ar_local_qp *local_qp, uint64_t delay_ns);
/* The same for an absent destination, for as long as the QP's timeout and retry_cnt allow. */
void ar_local_qp_retry_absent(struct ar_local_qp *local_qp);
/* Fails the QP when it is unknown which requests were executed, since none may run twice. */
void ar_local_qp_give_up(struct ar_local_qp *local_qp);
void ar_local_qp_lose_pair(struct ar_local_qp *local_qp);
