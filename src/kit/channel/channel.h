/*
 * A channel's state; flow.h is its protocol. Each of these files calls only those before it:
 * socket.c, send.c, receive.c, wait.c, channel.c.
 */
#pragma once

#include "kit/channel/flow.h"
#include "kit/channel/mr_cache.h"
#include "kit/domain.h"
#include "kit/scm_state.h"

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
    bool is_offer;
    struct ar_flow_offer offer; /* of a data message, only the length */
    struct ar_region *region;   /* the copy that is offered; NULL for a loan */
    uint8_t bytes[];            /* of a data message */
};

/* A message that still holds its receive buffer, and so its credit. */
struct ar_incoming {
    struct anyrdma_buffer *buffer;
    struct ar_region *region; /* where an offer is fetched to */
    struct ar_flow_offer offer;
    uint64_t requested; /* bytes for which reads are posted */
    bool is_offer;
    bool complete;
};

/* A message that was copied to the heap, so that its credit could go back to the peer. */
struct ar_set_aside {
    struct ar_list node;
    size_t length;
    _Alignas(max_align_t) uint8_t bytes[];
};

struct anyrdma_channel {
    struct ibv_qp *qp;
    struct anyrdma_pool *pool;
    struct ar_flow flow;
    int error;           /* once set, nothing more is posted */
    bool started;        /* the handshake is over */
    bool ended;          /* the QP is in ERR and the CQ drained */
    bool protocol_error; /* the peer broke the protocol, so later messages are ignored */
    bool closing;        /* arrivals are thrown away */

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
    uint64_t fetch_bytes;  /* of the inbox's offers that have a region */
    uint32_t read_size;    /* the most that one read asks for */
    bool short_of_memory;  /* to fetch the next offer */
    uint64_t arrived;      /* the number of whole messages so far */
    struct ar_list aside;  /* older than all in the inbox */
    uint64_t aside_bytes;
    struct ar_incoming lent; /* the message that the program holds, if it came from the inbox */
    struct ar_set_aside *lent_aside;

    struct anyrdma_channel_stats stats;
    struct anyrdma_channel_options options;
    struct ar_domain domain;
    struct ar_mr_cache cache;
    struct anyrdma_scm *scm; /* of its own; its descriptor is the channel's */
    struct anyrdma_connection *connection;
    struct anyrdma_connection_options connect_options;
    uint8_t hello[AR_FLOW_HELLO_SIZE]; /* their private data */
    uint64_t next_check_ns;            /* of the socket */
    bool all_delivered;                /* the peer has every message that was sent */
    char message[AR_MESSAGE_SIZE];
};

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
