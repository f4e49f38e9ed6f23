/*
 * The state of groups and their channels; flow.h is the protocol. A lone channel has a group to
 * itself, with no SRQ. Each of these files calls only those before it: failure.c, buffers.c,
 * socket.c, send.c, backlog.c, fetch.c, receive.c, member.c, progress.c, wait.c, group.c, and then
 * the rest of the public calls, in channel.c, messages.c and events.c.
 */
#pragma once

#include <anyrdma/group.h>

#include "kit/channel/flow.h"
#include "kit/channel/mr_cache.h"
#include "kit/channel/windows.h"
#include "kit/domain.h"
#include "kit/scm_state.h"

/* A send's wr_id is its number shifted left, with this bit. A receive's is its buffer. */
#define AR_SEND_TAG 1
/* The last request of a closed channel. It has the number 0, which no other has. */
#define AR_LAST_REQUEST AR_SEND_TAG

struct anyrdma_group {
    struct ar_domain domain;
    struct ibv_srq *srq; /* or NULL: each QP then has its own receives */
    struct anyrdma_pool *pool;
    uint32_t used_buffers;
    uint32_t buffer_limit; /* max_buffers, or less just after the pool has failed to grow */
    uint32_t held_buffers; /* by messages that wait, for the program or for a credit */
    uint32_t hold_limit;
    int error;             /* once set, the shared queues are of no more use */
    bool lost_completions; /* so that later ones would leave a gap */
    bool lone;

    struct anyrdma_channel **table; /* by QP number, closed channels too */
    uint32_t table_mask;
    struct ar_list busy;    /* channels that may have something to post, or have to end */
    struct ar_list starved; /* channels that wait for a buffer */
    struct ar_list ready;   /* channels that may have an event for the program */
    struct ar_list open;
    struct ar_list closed; /* whose QP may still give completions, oldest first */
    uint32_t open_count;
    uint32_t closed_count;
    uint32_t flushed_count; /* of those, whose sends need no more room in the CQ */

    struct anyrdma_scm *scm; /* its descriptor is the group's */
    uint64_t next_check_ns;  /* of the sockets */
    /* Requests that the program has not seen, chained by their contexts. */
    void *first_request;
    void **request_end;
    bool request_had_turn;

    struct anyrdma_port *port;
    struct anyrdma_group_options options;
    struct ar_mr_cache cache;
    struct ar_windows windows;
    uint32_t read_size; /* the most that one read asks for */
    uint64_t copied_messages;
    char message[AR_MESSAGE_SIZE];
};

/* What to do once a request of the send queue is known to be complete. */
struct ar_send_slot {
    struct anyrdma_buffer *buffer; /* to release, or NULL */
    bool in_reserve;               /* the bytes lie in the channel's reserve */
    bool is_read;
    bool ends_fetch;
};

/* A message in the backlog, or a large one that is on its way. */
struct ar_outgoing {
    struct ar_list node;
    struct ar_flow_offer offer; /* of an eager message, only the length */
    bool is_offer;
    bool is_loan;
    bool bound;     /* its window */
    bool announced; /* a pushed one has been offered, */
    bool asked_for; /* and the peer is ready for the pieces */
    uint64_t pushed_bytes;
    uint64_t last_request; /* that uses the memory or its window; AR_NEVER until that is posted */
    struct anyrdma_buffer *buffer; /* of an eager message that is not in `bytes` */
    struct ar_region *region;      /* the copy that is offered */
    struct ibv_mr *mr;             /* NULL for a loan under the caller's rkey */
    struct ar_window *window;
    uint8_t bytes[];
};

enum ar_storage {
    AR_STORED_NOWHERE, /* an offer whose fetch has not begun */
    AR_STORED_IN_BUFFER,
    AR_STORED_ON_HEAP,
    AR_STORED_IN_REGION,
    AR_STORED_WITH_CALLER,
};

/* A message that still holds its credit. */
struct ar_incoming {
    uint8_t *data;
    union {
        struct anyrdma_buffer *buffer;
        struct ar_region *region;
    };
    struct ar_flow_offer offer;
    uint64_t requested; /* bytes for which reads are posted, or that were pushed */
    uint32_t lkey;
    uint8_t storage; /* enum ar_storage */
    bool wanted;     /* also by a channel that fetches on demand */
    bool complete;
};

/* A message that was copied to the heap, so that its credit could go back to the peer. */
struct ar_set_aside {
    struct ar_list node;
    size_t length;
    _Alignas(max_align_t) uint8_t bytes[];
};

/* The memory that anyrdma_channel_receive_into() was given. */
struct ar_target {
    void *data;
    size_t capacity;
    uint32_t lkey;
};

struct anyrdma_channel {
    struct anyrdma_group *group;
    struct ibv_qp *qp;
    uint32_t qp_number;
    struct anyrdma_channel *next_in_table;
    struct ar_list work_node; /* among the busy or the starved */
    struct ar_list ready_node;
    struct ar_flow flow;
    uint32_t watched;
    int error;           /* once set, nothing more is posted */
    bool started;        /* the handshake is over */
    bool ended;          /* the QP is in ERR and the CQ drained */
    bool protocol_error; /* the peer broke the protocol, so later messages are ignored */
    bool closing;        /* arrivals are thrown away */

    /* The send queue. Requests are numbered from 1, and complete in order. */
    struct ar_send_slot *slots;
    uint32_t slot_count; /* a power of two */
    uint32_t send_limit; /* leaves room for the last request */
    uint32_t max_inline;
    uint32_t send_buffers; /* in use */
    uint32_t max_send_buffers;
    uint32_t reads;            /* under way */
    struct ar_region *reserve; /* stands in for one buffer while the pool has none */
    uint64_t posted;
    uint64_t retired;
    uint64_t last_signalled;
    uint64_t last_message;

    struct ar_list backlog;
    struct ar_list offered;
    struct ar_list finished; /* whose memory the device may still use */
    size_t backlog_count;    /* of the first two lists */
    uint64_t backlog_bytes;  /* these three count all the lists */
    size_t offer_count;
    size_t loans;

    /* With no SRQ: the receives that are posted, chained by their contexts. */
    struct anyrdma_buffer *first_receive;
    struct anyrdma_buffer *last_receive;

    /* A ring of messages, in order of arrival. */
    struct ar_incoming *inbox;
    uint32_t inbox_size; /* a power of two */
    uint64_t inbox_head;
    uint64_t inbox_tail;
    uint64_t next_request;          /* no offer before this one needs more reads */
    uint64_t next_fetched;          /* nor is any before this one incomplete */
    size_t unrequested;             /* offers that need more reads */
    uint64_t fetch_bytes;           /* of the inbox's offers that have a region */
    struct ar_incoming *pushed;     /* the offer that the next data is a piece of */
    const struct ar_target *target; /* during a call that has one */
    bool short_of_memory;           /* to fetch the next offer */
    uint64_t arrived;               /* the number of whole messages so far */
    struct ar_list aside;           /* older than all in the inbox */
    uint64_t aside_bytes;
    struct ar_incoming lent; /* the message that the program holds, if it came from the inbox */
    struct ar_set_aside *lent_aside;

    struct anyrdma_channel_stats stats;
    struct anyrdma_channel_options options;
    struct ar_list member_node; /* among the open or the closed */
    uint64_t destroy_ns;        /* when a closed channel's QP may go */
    bool is_flushed;            /* its last request has completed */
    struct anyrdma_connection *connection;
    void *context;
    void *private_data; /* of the peer's program */
    size_t private_length;
    bool all_delivered; /* the peer has every message that was sent */
    uint8_t blame;      /* enum ar_flow_blame */
    char message[AR_MESSAGE_SIZE];
};

static inline struct anyrdma_channel **ar_group_bucket(const struct anyrdma_group *group,
                                                       uint32_t qp_number)
{
    return &group->table[(qp_number * UINT64_C(0x9e3779b97f4a7c15)) >> 40 & group->table_mask];
}

static inline struct anyrdma_channel *ar_group_find(const struct anyrdma_group *group,
                                                    uint32_t qp_number)
{
    struct anyrdma_channel *channel = *ar_group_bucket(group, qp_number);

    while (channel && channel->qp_number != qp_number)
        channel = channel->next_in_table;
    return channel;
}

static inline void ar_channel_mark_busy(struct anyrdma_channel *channel)
{
    ar_list_remove(&channel->work_node);
    ar_list_append(&channel->group->busy, &channel->work_node);
}

/* For whatever may have made an event hold. */
static inline void ar_channel_mark_ready(struct anyrdma_channel *channel)
{
    if (ar_list_empty(&channel->ready_node))
        ar_list_append(&channel->group->ready, &channel->ready_node);
}

static inline uint32_t ar_channel_receive_count(const struct anyrdma_channel *channel)
{
    return channel->flow.local.window + AR_FLOW_UPDATE_CREDITS;
}

static inline bool ar_channel_can_post(const struct anyrdma_channel *channel)
{
    return channel->posted - channel->retired < channel->send_limit && !channel->error;
}

static inline bool ar_channel_all_arrived(const struct anyrdma_channel *channel)
{
    return channel->started && !channel->backlog_count && channel->retired >= channel->last_message;
}

static inline struct ar_incoming *ar_channel_incoming(const struct anyrdma_channel *channel,
                                                      uint64_t position)
{
    return &channel->inbox[position & (channel->inbox_size - 1)];
}

/* NULL if the inbox is empty. */
static inline struct ar_incoming *ar_channel_oldest(const struct anyrdma_channel *channel)
{
    if (channel->inbox_head == channel->inbox_tail)
        return NULL;
    return ar_channel_incoming(channel, channel->inbox_head);
}

static inline bool ar_channel_inbox_is_ready(const struct anyrdma_channel *channel)
{
    return channel->inbox_head != channel->inbox_tail &&
           ar_channel_incoming(channel, channel->inbox_head)->complete;
}

static inline bool ar_channel_has_message(const struct anyrdma_channel *channel)
{
    return ar_channel_inbox_is_ready(channel) || !ar_list_empty(&channel->aside);
}
