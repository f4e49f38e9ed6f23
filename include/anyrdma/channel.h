/*
 * A channel: reliable, ordered messages of any size between two ends, over one RC QP.
 *
 * A message that fits the buffers of both ends is sent eagerly. A larger one is offered, and the
 * receiver fetches it with RDMA reads, through a memory window that shows that message to that peer
 * alone. A device without windows sends it in pieces. Credits ride on the traffic, and what cannot
 * go out yet waits in a backlog.
 *
 * A channel works only inside its calls. After the last send, go on to receive, wait, flush or
 * close, or the backlog stays where it is.
 *
 * When a channel ends, the messages that had arrived can still be received. After that, every call
 * gives the same error: -EPIPE if the peer closed with all its messages delivered, -ECONNRESET if
 * it died or gave up, -EPROTO if it broke the protocol, or the error of the handshake or device.
 *
 * Threads: a channel is for one thread at a time, and so are all the channels of a group (group.h).
 * Others are independent of each other, and of the manager that their request came from.
 */
#ifndef ANYRDMA_CHANNEL_H
#define ANYRDMA_CHANNEL_H

#include <anyrdma/scm.h>
#include <sys/uio.h>

#define ANYRDMA_CHANNEL_MIN_BUFFERS 6
#define ANYRDMA_CHANNEL_MAX_BUFFERS 8192
#define ANYRDMA_CHANNEL_MIN_BUFFER_SIZE 64
#define ANYRDMA_CHANNEL_MAX_BUFFER_SIZE (1 << 20)
#define ANYRDMA_CHANNEL_MAX_PRIVATE_DATA 960

struct anyrdma_channel;
struct anyrdma_group;

enum anyrdma_channel_flags {
    /* Put the queues under a thread domain, if the device has them. */
    ANYRDMA_CHANNEL_NO_LOCK = 1 << 0,
    /* anyrdma_channel_connect() does not wait for the handshake. Later calls report its failure. */
    ANYRDMA_CHANNEL_ASYNC_CONNECT = 1 << 1,
    /*
     * Fetch a large message only when a receive asks for it. It counts as readable from the moment
     * it is offered, so a receive that may not wait starts the fetch and returns -EAGAIN.
     */
    ANYRDMA_CHANNEL_FETCH_ON_DEMAND = 1 << 2,
};

/*
 * The two ends need not agree on any of these. In a group, timeout_ms, max_cached_bytes and
 * ANYRDMA_CHANNEL_NO_LOCK are the group's, and asking for something else gives -EINVAL. There
 * buffer_size is at most the group's, which is the default, as is its spin_ns; `buffers` defaults
 * to 32 and max_message_size to 16 MiB.
 */
struct anyrdma_channel_options {
    size_t struct_size;
    uint32_t flags;             /* enum anyrdma_channel_flags */
    uint32_t timeout_ms;        /* for each step of the handshake; default 10,000 */
    uint32_t buffer_size;       /* default 8,192 */
    uint32_t buffers;           /* that it may use, about half for receiving; default 128 */
    uint64_t max_message_size;  /* that this end receives; default 1 GiB, at most 2^46 */
    uint64_t max_backlog_bytes; /* from which a send has to wait; default 4 MiB */
    uint64_t max_unread_bytes;  /* set aside while a send or flush waits; default 256 MiB */
    uint64_t max_cached_bytes;  /* of idle memory kept for large messages; default 256 MiB */
    uint64_t spin_ns;           /* of polling before a wait sleeps; default 50,000 */

    struct anyrdma_group *group; /* to join; by default the channel shares nothing */
    /* The source address, retries, and up to ANYRDMA_CHANNEL_MAX_PRIVATE_DATA for the peer. */
    const struct anyrdma_connection_options *connection;
};

enum anyrdma_channel_events {
    ANYRDMA_CHANNEL_READABLE = 1 << 0, /* a receive would not wait */
    ANYRDMA_CHANNEL_WRITABLE = 1 << 1, /* a send would not wait */
    ANYRDMA_CHANNEL_FLUSHED = 1 << 2,  /* every message sent has reached the peer's channel */
    ANYRDMA_CHANNEL_ENDED = 1 << 3,    /* only a group reports it: see anyrdma_channel_status() */
};

struct anyrdma_channel_stats {
    uint64_t sent_messages;
    uint64_t sent_bytes;
    uint64_t received_messages;
    uint64_t received_bytes;
    uint64_t rendezvous_messages; /* of those sent */
    uint64_t backlogged_messages; /* of those sent: they could not go out at once */
    uint64_t credit_updates;      /* sent by themselves, for want of traffic to ride on */
    uint64_t eager_limit;         /* the largest message that is sent eagerly */
    uint64_t lock_free;           /* 1 under a thread domain, else 0 */
    uint64_t pushed_messages;     /* of the rendezvous: sent in pieces, for want of a window */
    uint64_t direct_messages;     /* of those received: fetched straight into the caller's memory */
};

/* Connects to a manager that listens. `port` must outlive the channel. */
ANYRDMA_API int anyrdma_channel_connect(struct anyrdma_port *port, const char *host,
                                        const char *service,
                                        const struct anyrdma_channel_options *options,
                                        struct anyrdma_channel **channel);

/*
 * Accepts a request that anyrdma_channel_connect() made. Never blocks. The request is used up, also
 * on failure: do not destroy it. -ENOSPC if the group has max_channels.
 */
ANYRDMA_API int anyrdma_channel_accept(struct anyrdma_connection *request,
                                       const struct anyrdma_channel_options *options,
                                       struct anyrdma_channel **channel);

/* 0 while established, -EINPROGRESS before, and afterwards the error that ended the channel. */
ANYRDMA_API int anyrdma_channel_status(const struct anyrdma_channel *channel);

/*
 * What the peer's program gave with its request, its accept or its anyrdma_connection_reject().
 * Valid until the close. To see that of a reject, connect with ANYRDMA_CHANNEL_ASYNC_CONNECT.
 */
ANYRDMA_API const void *anyrdma_channel_private_data(const struct anyrdma_channel *channel,
                                                     size_t *length);

/* The same of a request that is still open, or NULL if it is not a channel's. */
ANYRDMA_API const void *anyrdma_channel_request_data(const struct anyrdma_connection *request,
                                                     size_t *length);

/* The addresses, the path and any reason for a reject. */
ANYRDMA_API void anyrdma_channel_get_info(const struct anyrdma_channel *channel,
                                          struct anyrdma_connection_info *info, size_t info_size);

/* A pointer of the caller's, at first NULL. */
ANYRDMA_API void anyrdma_channel_set_context(struct anyrdma_channel *channel, void *context);
ANYRDMA_API void *anyrdma_channel_context(const struct anyrdma_channel *channel);

/*
 * Flushes, discarding what arrives meanwhile, and then frees the channel whatever happened. Returns
 * 0 if every message that was sent has reached the peer's channel.
 */
ANYRDMA_API int anyrdma_channel_close(struct anyrdma_channel *channel, int timeout_ms);

/*
 * Sends a message, or copies it to the backlog; `data` is free again on return. Waits only while
 * the backlog is full. So that two senders cannot deadlock, it sets arriving messages aside
 * meanwhile, and returns -ENOBUFS once those pass max_unread_bytes: receive, then try again.
 * -EMSGSIZE if the peer takes nothing so large. Neither these nor -ENOMEM end the channel.
 */
ANYRDMA_API int anyrdma_channel_send(struct anyrdma_channel *channel, const void *data,
                                     size_t length, int timeout_ms);

/* The same for one message that is gathered from any number of pieces. */
ANYRDMA_API int anyrdma_channel_sendv(struct anyrdma_channel *channel, const struct iovec *pieces,
                                      size_t count, int timeout_ms);

/*
 * Sends with no copy, always by rendezvous. The memory lies in `mr`, which is registered in the
 * port's PD with IBV_ACCESS_MW_BIND and needs no remote access. It is on loan, and must not change,
 * until the peer has it. Only this peer can read it, only these bytes, and only for that long.
 */
ANYRDMA_API int anyrdma_channel_lend(struct anyrdma_channel *channel, const void *data,
                                     size_t length, struct ibv_mr *mr, int timeout_ms);

/*
 * A loan under a key of the caller's, registered in the port's PD with IBV_ACCESS_REMOTE_READ. This
 * isolates nothing: every peer of every channel of the port can read all of such a region, for as
 * long as it is registered. Prefer anyrdma_channel_lend().
 */
ANYRDMA_API int anyrdma_channel_send_registered(struct anyrdma_channel *channel, const void *data,
                                                size_t length, uint32_t rkey, int timeout_ms);

/* How many loans have not come back. They come back in order, and all have after a flush. */
ANYRDMA_API size_t anyrdma_channel_loans(const struct anyrdma_channel *channel);

/* Takes the next message. It stays valid until the next receive, release or close. */
ANYRDMA_API int anyrdma_channel_receive(struct anyrdma_channel *channel, const void **data,
                                        size_t *length, int timeout_ms);

/* Gives the message back, and with it the peer's credit, without taking another. */
ANYRDMA_API void anyrdma_channel_release(struct anyrdma_channel *channel);

/*
 * Takes the next message into memory that is registered in the port's PD, with local write access,
 * under `lkey`. A large message is fetched straight into it, unless its fetch had begun, which
 * ANYRDMA_CHANNEL_FETCH_ON_DEMAND prevents. After -EAGAIN the memory stays the channel's until a
 * receive succeeds or the channel is closed. -EMSGSIZE sets `length`, and leaves the message.
 */
ANYRDMA_API int anyrdma_channel_receive_into(struct anyrdma_channel *channel, void *memory,
                                             size_t capacity, uint32_t lkey, size_t *length,
                                             int timeout_ms);

/* Waits for ANYRDMA_CHANNEL_FLUSHED and returns 0. Sets messages aside as a send does. */
ANYRDMA_API int anyrdma_channel_flush(struct anyrdma_channel *channel, int timeout_ms);

/*
 * Waits until one of `events` holds, and returns those that do. It sets nothing aside, so leaving
 * out ANYRDMA_CHANNEL_READABLE holds the peer back, for ever if the peer does the same.
 */
ANYRDMA_API int anyrdma_channel_wait(struct anyrdma_channel *channel, uint32_t events,
                                     int timeout_ms);

/*
 * For an event loop. Returns those of `events` that hold, or an error, or 0. After 0, and until the
 * next call on the channel, it is safe to sleep: the descriptor turns readable when there is work.
 * In a group the descriptor is the group's, and a call on any of its channels counts.
 */
ANYRDMA_API int anyrdma_channel_arm(struct anyrdma_channel *channel, uint32_t events);
ANYRDMA_API int anyrdma_channel_fd(const struct anyrdma_channel *channel);

/*
 * Sets the events that the channel's group reports: at first ANYRDMA_CHANNEL_READABLE, and always
 * ANYRDMA_CHANNEL_ENDED. -EINVAL if the channel is in no group.
 */
ANYRDMA_API int anyrdma_channel_watch(struct anyrdma_channel *channel, uint32_t events);

ANYRDMA_API void anyrdma_channel_get_stats(const struct anyrdma_channel *channel,
                                           struct anyrdma_channel_stats *stats, size_t stats_size);

#endif
