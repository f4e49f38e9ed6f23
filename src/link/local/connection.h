/*
 * A QP on the local link. A responder that cannot take a request says so, and refuses that QP's
 * later requests until one is marked as resuming; the requester goes back and sends them again.
 */
#pragma once

#include "core/responder.h"
#include "core/sq.h"
#include "link/local/channel.h"

/* The last mapped request, whose checks hold for the next while gate and version stay. */
struct ar_precedent {
    const struct ar_view *view; /* NULL if there is none */
    const _Atomic uint64_t *gate;
    uint64_t gate_word;
    uint32_t key;
    uint32_t version;
    uint8_t opcode;
};

struct ar_connection {
    /* As requester. */
    struct ar_qp *qp;
    struct ar_channel *channel;
    uint32_t target;   /* the QP or XRC SRQ that `channel` leads to */
    uint32_t offset;   /* of the request at sq.next: bytes sent */
    uint32_t last_end; /* the position after our last record */
    uint8_t flags;     /* for the next record */
    bool sent_message; /* the last request in the lane was a send */
    bool paused;       /* until the timer fires */
    bool giving_up;    /* ... which then fails the request */
    bool result_lost;  /* an atomic has run, but its buffer faulted: it must not run again */
    uint32_t rnr_count;
    uint64_t troubled_since_ns; /* 0 while the destination answers */
    uint64_t greeting_since_ns; /* 0 unless its process has yet to greet us */
    uint32_t member;            /* of a multicast group: the last that got the request */
    uint32_t under_way;         /* the request that `offset` and `member` are about */
    uint32_t lane_key;          /* a key whose small requests are best sent through the lane */
    uint32_t lane_spell;        /* ... and how many more of them, before that is checked again */
    struct ar_precedent precedent;
    struct ar_timer timer;
    struct ar_list channel_node;
    struct ar_list waiting_node;
    struct ar_list copies; /* of datagrams that had to wait for first contact */

    /* As responder. */
    uint64_t inbound;  /* serial of the channel whose requests are in sequence, or 0 */
    uint32_t expected; /* bytes that the unfinished message still lacks */
    bool refuses_next; /* the end of a split write faulted */
    bool flowing;      /* the last message found a receive */
};

static inline struct ar_connection *ar_connection_of(const struct ar_qp *qp)
{
    return qp->link_state[AR_LINK_LOCAL];
}

/* connection.c */
int ar_connection_attach(struct ar_qp *qp);
void ar_connection_detach(struct ar_qp *qp);
bool ar_connection_makes_contact(const struct ar_qp *qp);
/* IN_FLIGHT if the connection now has a channel to `target`; COMPLETE if it should drop. */
enum ar_send_result ar_connection_route(struct ar_connection *connection, uint32_t target);
/* Until the peer's head moves. An unreliable QP gives up after a while, and drops. */
enum ar_send_result ar_connection_wait(struct ar_connection *connection);
/* Sends everything incomplete again, after a delay. */
void ar_connection_retry(struct ar_connection *connection, uint64_t delay_ns);
/* As above, for as long as the QP's timeout and retry_cnt allow. */
void ar_connection_retry_absent(struct ar_connection *connection);
/* Fails the QP, when nobody knows what has taken effect: nothing may do so twice. */
void ar_connection_give_up(struct ar_connection *connection);
void ar_connection_lose_channel(struct ar_connection *connection);

/* copies.c */
/* Copies the data of every request that waits to be sent. */
void ar_copies_take(struct ar_connection *connection);
/* The copy of the request at sq.next, or NULL. Frees those of earlier requests. */
char *ar_copies_find(struct ar_connection *connection);
void ar_copies_free(struct ar_connection *connection);

/* request.c */
enum ar_send_result ar_request_send(struct ar_qp *qp, struct ar_wqe *wqe,
                                    const struct ar_buffer *buffer);

/* outcome.c: takes the responses, and then `head`. True if anything was new. */
bool ar_requester_catch_up(struct ar_channel *channel, uint32_t head);
/* The length of the oldest request in flight. */
uint32_t ar_flight_bytes(const struct ar_channel *channel);

/* respond.c: handles requests that fill up to about `budget` lines. True if there were any. */
bool ar_respond(struct ar_channel *channel, uint32_t budget);

/* stand_in.c: an XRC request goes to its SRQ's process, where a stand-in plays the receive QP. */
struct ar_qp *ar_stand_in_find(struct ar_engine *engine, uint32_t number);
bool ar_stand_in_awaits_owner(uint32_t number);
void ar_stand_in_report(const struct ar_qp *qp, enum ar_verdict verdict);
/* Frees them if `into` is NULL. */
void ar_stand_ins_move(struct ar_list *stand_ins, struct ar_engine *into);

/* groups.c: multicast membership, which every process on the host can see. */
int ar_group_join(struct ar_qp *qp, const union ibv_gid *group);
void ar_group_leave(struct ar_qp *qp, const union ibv_gid *group);
/* The least QP number above `after` that is attached to the group, or 0. */
uint32_t ar_group_next_member(const union ibv_gid *group, uint32_t after);
