/*
 * A QP on the local link. A responder that cannot take a request says so, and refuses that QP's
 * later requests until one is marked as resuming; the requester goes back and sends them again.
 */
#pragma once

#include "link/local/ring_pair.h"

struct ar_remote_mr;

/* The last mapped request. The next may skip its checks if qp_access and version are unchanged. */
struct ar_rkey_cache {
    const struct ar_remote_mr *remote_mr; /* NULL if there is none */
    const _Atomic uint64_t *qp_access;
    uint64_t qp_access_word;
    uint32_t key;
    uint32_t version;
    uint8_t opcode;
};

struct ar_local_qp {
    /* As requester. */
    struct ar_qp *qp;
    struct ar_ring_pair *pair;
    uint32_t target;   /* the QP or XRC SRQ that `pair` leads to */
    uint32_t offset;   /* of the request at sq.next: bytes sent */
    uint32_t last_end; /* the position after our last record */
    uint8_t flags;     /* for the next record */
    bool sent_message; /* the last request in the ring was a send */
    bool paused;       /* until the timer fires */
    bool giving_up;    /* ... which then fails the request */
    bool result_lost;  /* an atomic has run, but its buffer faulted: it must not run again */
    uint32_t rnr_count;
    uint64_t retrying_since_ns; /* 0 unless the destination has been absent since then */
    uint64_t hello_sent_ns;     /* 0 unless we wait for the peer's HELLO */
    uint32_t member;            /* the last QP of a multicast group that got the request */
    uint32_t under_way;         /* the request that `offset` and `member` are about */
    uint32_t ring_key;          /* a key whose small requests are best sent through the ring */
    uint32_t ring_uses_left;    /* ... and how many more of them, before that is checked again */
    struct ar_rkey_cache rkey_cache;
    struct ar_timer timer;
    struct ar_list pair_node;
    struct ar_list waiting_node;
    struct ar_list copies; /* of datagrams that had to wait for first contact */

    /* As responder. */
    uint64_t inbound;  /* serial of the pair that we accept requests from; 0 after a NAK */
    uint32_t expected; /* bytes that the unfinished message still lacks */
    bool refuses_next; /* the tail of a split write faulted, so NAK its record */
    bool flowing;      /* a message found a receive, and no wait for one has run out since */
};

static inline struct ar_local_qp *ar_local_qp_of(const struct ar_qp *qp)
{
    return qp->link_state[AR_LINK_LOCAL];
}

/* Operations of the link. */
int ar_local_qp_attach(struct ar_qp *qp);
void ar_local_qp_detach(struct ar_qp *qp);
bool ar_local_qp_is_connecting(const struct ar_qp *qp);
void ar_local_qp_port_disabled(struct ar_qp *qp);

/* Detaches the QP from its ring pair, and from its outstanding requests there. */
void ar_local_qp_unbind(struct ar_local_qp *local_qp);
/* Sends nothing for that long. */
void ar_local_qp_pause(struct ar_local_qp *local_qp, uint64_t delay_ns);
/* Pauses the QP. False instead if an unreliable request has waited too long, and is dropped. */
bool ar_local_qp_await_hello(struct ar_local_qp *local_qp);
/* Waits for room in the ring: BLOCKED, or COMPLETE if an unreliable request is to be dropped. */
enum ar_send_result ar_local_qp_wait(struct ar_local_qp *local_qp);
/* Go-back-N: resends from the oldest incomplete request, after a delay. */
void ar_local_qp_retry(struct ar_local_qp *local_qp, uint64_t delay_ns);
/* The same for an absent destination, for as long as the QP's timeout and retry_cnt allow. */
void ar_local_qp_retry_absent(struct ar_local_qp *local_qp);
/* Fails the QP when it is unknown which requests were executed, since none may run twice. */
void ar_local_qp_give_up(struct ar_local_qp *local_qp);
void ar_local_qp_lose_pair(struct ar_local_qp *local_qp);
