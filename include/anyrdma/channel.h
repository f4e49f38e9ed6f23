/*
 * A channel: reliable, ordered messages of any size between two ends, over one RC QP.
 *
 * A message that fits the buffers of both ends is sent eagerly. A larger one is offered, and the
 * receiver fetches it with RDMA reads. Credits ride on the traffic, so that a receive is always
 * posted; what cannot go out yet waits in a backlog.
 *
 * A channel works only inside its calls. After the last send, go on to receive, wait, flush or
 * close, or the backlog stays where it is.
 *
 * When a channel ends, the messages that had arrived can still be received. After that, every call
 * gives the same error: -EPIPE if the peer closed with all its messages delivered, -ECONNRESET if
 * it died or gave up, -EPROTO if it broke the protocol, or the error of the handshake or device.
 *
 * Threads: a channel is for one thread at a time. Channels are independent of each other, and of
 * the manager that their request came from.
 */
#ifndef ANYRDMA_CHANNEL_H
#define ANYRDMA_CHANNEL_H

#include <anyrdma/scm.h>

#define ANYRDMA_CHANNEL_MIN_BUFFERS 6
#define ANYRDMA_CHANNEL_MAX_BUFFERS 8192
#define ANYRDMA_CHANNEL_MIN_BUFFER_SIZE 64
#define ANYRDMA_CHANNEL_MAX_BUFFER_SIZE (1 << 20)

struct anyrdma_channel;

enum anyrdma_channel_flags {
    /* Put the queues under a thread domain, if the device has them. */
    ANYRDMA_CHANNEL_NO_LOCK = 1 << 0,
    /* anyrdma_channel_connect() does not wait for the handshake. Later calls report its failure. */
    ANYRDMA_CHANNEL_ASYNC_CONNECT = 1 << 1,
};

/* The two ends need not agree on any of these. */
struct anyrdma_channel_options {
    size_t struct_size;
    uint32_t flags;             /* enum anyrdma_channel_flags */
    uint32_t timeout_ms;        /* for each step of the handshake; default 10,000 */
    uint32_t buffer_size;       /* default 8,192 */
    uint32_t buffers;           /* in the channel's pool, about half for receiving; default 128 */
    uint64_t max_message_size;  /* that this end receives; default 1 GiB, at most 2^46 */
    uint64_t max_backlog_bytes; /* from which a send has to wait; default 4 MiB */
    uint64_t max_unread_bytes;  /* set aside while a send or flush waits; default 256 MiB */
    uint64_t max_cached_bytes;  /* of idle memory kept for large messages; default 256 MiB */
    uint64_t spin_ns;           /* of polling before a wait sleeps; default 50,000 */
};

enum anyrdma_channel_events {
    ANYRDMA_CHANNEL_READABLE = 1 << 0, /* a receive would not wait */
    ANYRDMA_CHANNEL_WRITABLE = 1 << 1, /* a send would not wait */
    ANYRDMA_CHANNEL_FLUSHED = 1 << 2,  /* every message sent has reached the peer's channel */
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
};

/* Connects to a manager that listens. `port` must outlive the channel. */
ANYRDMA_API int anyrdma_channel_connect(struct anyrdma_port *port, const char *host,
                                        const char *service,
                                        const struct anyrdma_channel_options *options,
                                        struct anyrdma_channel **channel);

/*
 * Accepts a request that anyrdma_channel_connect() made. Never blocks. The request is used up, also
 * on failure: do not destroy it.
 */
ANYRDMA_API int anyrdma_channel_accept(struct anyrdma_connection *request,
                                       const struct anyrdma_channel_options *options,
                                       struct anyrdma_channel **channel);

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

/*
 * Sends with no copy, always by rendezvous. The memory is registered in the port's PD with
 * IBV_ACCESS_REMOTE_READ under `rkey`. It is on loan, and must not change, until the peer has it.
 */
ANYRDMA_API int anyrdma_channel_send_registered(struct anyrdma_channel *channel, const void *data,
                                                size_t length, uint32_t rkey, int timeout_ms);

/* How many loans have not come back. They come back in order, and all have after a flush. */
ANYRDMA_API size_t anyrdma_channel_loans(const struct anyrdma_channel *channel);

/* Takes the next message. It stays valid until the next receive or the close. */
ANYRDMA_API int anyrdma_channel_receive(struct anyrdma_channel *channel, const void **data,
                                        size_t *length, int timeout_ms);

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
 */
ANYRDMA_API int anyrdma_channel_arm(struct anyrdma_channel *channel, uint32_t events);
ANYRDMA_API int anyrdma_channel_fd(const struct anyrdma_channel *channel);

ANYRDMA_API void anyrdma_channel_get_stats(const struct anyrdma_channel *channel,
                                           struct anyrdma_channel_stats *stats, size_t stats_size);

#endif
