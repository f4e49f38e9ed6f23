/*
 * Inside a channel. channel.c builds and ends it, channel_send.c and channel_receive.c keep the two
 * directions, and channel_wait.c takes completions and waits. flow.h is the protocol.
 */
#pragma once

#include "kit/blocks.h"
#include "kit/domain.h"
#include "kit/flow.h"
#include "kit/scm.h"

/* A send's wr_id is its number shifted left, with this bit. A receive's is its buffer. */
#define AR_SEND_TAG 1

/* What to do once a request of the send queue is known to be complete. */
struct ar_send_slot {
    struct anyrdma_buffer *buffer; /* to release, or NULL */
    bool is_read;
    bool ends_fetch;
};

/* A message in the backlog, or one that is on offer. */
struct ar_outgoing {
    struct ar_list node;
    enum ar_flow_kind kind;
    struct ar_flow_offer offer; /* its length serves both kinds */
    struct ar_block *block;     /* the copy that is offered; NULL for a loan */
    uint8_t bytes[];            /* of a data message */
};

/* A message that still holds its receive buffer, and so its credit. */
struct ar_incoming {
    struct anyrdma_buffer *buffer;
    struct ar_block *block; /* where an offer is fetched to */
    struct ar_flow_offer offer;
    uint64_t requested; /* bytes for which reads are posted */
    bool is_offer;
    bool complete;
};

/* A message that was moved out of the way, so that the peer could go on. */
struct ar_set_aside {
    struct ar_list node;
    size_t length;
    _Alignas(max_align_t) uint8_t bytes[];
};

struct anyrdma_channel {
    struct ibv_qp *qp;
    struct anyrdma_pool *pool;
    struct ar_flow flow;
    int error;    /* once set, nothing more is posted */
    bool started; /* the handshake is over */
    bool ended;   /* the QP is broken and the CQ drained */
    bool garbled; /* a message was refused, so none after it counts */
    bool closing; /* arrivals are thrown away */

    /* The send queue. Requests are numbered from 1, and complete in order. */
    struct ar_send_slot *slots;
    uint32_t slot_count; /* a power of two */
    uint32_t max_inline;
    uint32_t spare_buffers; /* for sending */
    uint32_t reads;         /* under way */
    uint64_t posted;
    uint64_t retired;
    uint64_t last_signalled;
    uint64_t last_message;

    struct ar_list backlog;
    struct ar_list offered;
    size_t backlog_count; /* these three count both lists */
    uint64_t backlog_bytes;
    size_t offer_count;
    size_t loans;

    /* A ring of messages, in order of arrival. */
    struct ar_incoming *inbox;
    uint32_t inbox_size; /* a power of two */
    uint64_t inbox_head;
    uint64_t inbox_tail;
    uint64_t next_request; /* no offer before this one needs more reads */
    uint64_t next_fetched; /* nor is any before this one incomplete */
    size_t unrequested;    /* offers that need more reads */
    uint64_t fetch_bytes;  /* of the inbox's offers that have a block */
    uint32_t read_size;    /* the most that one read asks for */
    bool short_of_memory;  /* to fetch the next offer */
    uint64_t arrived;      /* whole messages, ever */
    struct ar_list aside;  /* older than all in the inbox */
    uint64_t aside_bytes;
    struct ar_incoming lent; /* the message that the program holds, if it came from the inbox */
    struct ar_set_aside *lent_aside;

    struct anyrdma_channel_stats stats;
    struct anyrdma_channel_options options;
    struct ar_domain domain;
    struct ar_blocks blocks;
    struct anyrdma_scm *scm; /* of its own; its descriptor is the channel's */
    struct anyrdma_connection *connection;
    uint64_t next_check_ns; /* of the socket */
    bool all_delivered;     /* by the peer's farewell */
    char message[AR_MESSAGE_SIZE];
};

/* Records the first failure, with the thread's message. ar_channel_progress() does the rest. */
void ar_channel_break(struct anyrdma_channel *channel, int status);

/* Returns the recorded failure, and restores its message. */
int ar_channel_error(const struct anyrdma_channel *channel);

/* Follows the handshake and notices the peer's end. It costs a system call. */
void ar_channel_check_socket(struct anyrdma_channel *channel);

/* Takes one batch of completions and posts what has become possible. True if there were any. */
bool ar_channel_progress(struct anyrdma_channel *channel);

/* As anyrdma_channel_wait(). If `yielding`, it sets arrivals aside while it waits. */
int ar_channel_await(struct anyrdma_channel *channel, uint32_t events, int timeout_ms,
                     bool yielding);

/* Numbers and posts a request. The caller has checked that the send queue has room. */
void ar_channel_post(struct anyrdma_channel *channel, struct ibv_send_wr *request,
                     struct ar_send_slot slot);
void ar_channel_retire(struct anyrdma_channel *channel, uint64_t number);
void ar_channel_push_backlog(struct anyrdma_channel *channel);
void ar_channel_send_update(struct anyrdma_channel *channel);
void ar_channel_request_receipt(struct anyrdma_channel *channel);
void ar_channel_finish_offers(struct anyrdma_channel *channel, size_t count);
void ar_channel_drop_outgoing(struct anyrdma_channel *channel);
bool ar_channel_is_writable(const struct anyrdma_channel *channel);

void ar_channel_post_receive(struct anyrdma_channel *channel, struct anyrdma_buffer *buffer);
void ar_channel_on_receive(struct anyrdma_channel *channel, const struct ibv_wc *completion);
void ar_channel_on_fetched(struct anyrdma_channel *channel);
void ar_channel_fetch(struct anyrdma_channel *channel);
int ar_channel_set_aside(struct anyrdma_channel *channel);
void ar_channel_drop_incoming(struct anyrdma_channel *channel);

static inline bool ar_channel_can_post(const struct anyrdma_channel *channel)
{
    return channel->posted - channel->retired < channel->slot_count && !channel->error;
}

static inline struct ar_incoming *ar_channel_incoming(const struct anyrdma_channel *channel,
                                                      uint64_t position)
{
    return &channel->inbox[position & (channel->inbox_size - 1)];
}

static inline bool ar_channel_inbox_is_ready(const struct anyrdma_channel *channel)
{
    return channel->inbox_head != channel->inbox_tail &&
           ar_channel_incoming(channel, channel->inbox_head)->complete;
}

static inline bool ar_channel_is_readable(const struct anyrdma_channel *channel)
{
    return ar_channel_inbox_is_ready(channel) || !ar_list_empty(&channel->aside);
}

/* Posts whatever waits for room, credits or memory. */
AR_INLINE void ar_channel_pump(struct anyrdma_channel *channel)
{
    if (channel->unrequested)
        ar_channel_fetch(channel);
    if (!ar_list_empty(&channel->backlog))
        ar_channel_push_backlog(channel);
    if (ar_flow_wants_update(&channel->flow))
        ar_channel_send_update(channel);
}
