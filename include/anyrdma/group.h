/*
 * A group: many channels that share one CQ, one SRQ, one pool and one descriptor, so that an idle
 * channel costs a QP and a socket. A channel joins through anyrdma_channel_options.group.
 *
 * Any call on the group or on one of its channels works for all of them. A peer that is slow or
 * stopped, or a channel that nobody reads, holds up no other.
 *
 * Threads: a group and its channels and requests are for one thread at a time.
 */
#ifndef ANYRDMA_GROUP_H
#define ANYRDMA_GROUP_H

#include <anyrdma/channel.h>

#define ANYRDMA_GROUP_MAX_CHANNELS (1 << 20)

struct anyrdma_group;

enum anyrdma_group_flags {
    /* Put the queues under a thread domain, if the device has them. */
    ANYRDMA_GROUP_NO_LOCK = 1 << 0,
};

/* A default is lowered to what the device allows. A value that is set and too high is refused. */
struct anyrdma_group_options {
    size_t struct_size;
    uint32_t flags;       /* enum anyrdma_group_flags */
    uint32_t timeout_ms;  /* for each step of a handshake; default 10,000 */
    uint32_t buffer_size; /* default 8,192 */
    /*
     * The pool's first buffers, which are posted to the SRQ; default 256. On a device without SRQs
     * each channel takes its own receives from the pool.
     */
    uint32_t receive_buffers;
    /* Of the pool, which grows on demand and lies near the device; default 16 x receive_buffers. */
    uint32_t max_buffers;
    uint32_t max_channels; /* default 1,024 */
    uint32_t max_pending;  /* these two as in anyrdma_scm_options */
    uint32_t send_depth;   /* the most that a channel's send queue holds; default 32, at least 4 */
    const char *interface;
    uint64_t max_cached_bytes; /* of idle memory kept for large messages; default 256 MiB */
    uint64_t spin_ns;          /* of polling before a wait sleeps; default 50,000 */
};

/* One of the two pointers is set. */
struct anyrdma_group_event {
    /* Now the caller's: for anyrdma_channel_accept(), or to reject and destroy. */
    struct anyrdma_connection *request;
    struct anyrdma_channel *channel;
    uint32_t events; /* enum anyrdma_channel_events */
};

struct anyrdma_group_stats {
    uint64_t channels;
    uint64_t registered_bytes; /* of the pool and for large messages */
    uint64_t lock_free;        /* 1 under a thread domain, else 0 */
    uint64_t shared_receives;  /* posted to the SRQ; 0 if there is none */
    uint64_t buffers;          /* in the pool so far */
    uint64_t buffers_in_use;
    uint64_t copied_messages; /* that arrived when the pool could not spare their buffer */
};

/* `port` must outlive the group. */
ANYRDMA_API int anyrdma_group_create(struct anyrdma_port *port,
                                     const struct anyrdma_group_options *options,
                                     struct anyrdma_group **group);

/* Also frees the group's channels, with no flush, and its requests. */
ANYRDMA_API void anyrdma_group_destroy(struct anyrdma_group *group);

/* As anyrdma_scm_listen(): returns the TCP port. */
ANYRDMA_API int anyrdma_group_listen(struct anyrdma_group *group, const char *host,
                                     const char *service);

/*
 * Drives every channel, and returns 0 with a request or with a channel whose watched events hold.
 * Channels take turns, and each is reported for as long as its events hold. ANYRDMA_CHANNEL_ENDED
 * holds until the close, but while a channel is reported as readable it comes after the messages.
 * With a time-out of 0 the only system call is a look at the sockets, once in each tick of the
 * kernel's clock and after anyrdma_group_arm(). An error but -EAGAIN means that the group is lost.
 */
ANYRDMA_API int anyrdma_group_next_event(struct anyrdma_group *group, int timeout_ms,
                                         struct anyrdma_group_event *event, size_t event_size);

/*
 * For an event loop. Returns 1 if an event waits, or an error, or 0. After 0, and until the next
 * call on the group or a channel of it, it is safe to sleep until the descriptor is readable.
 */
ANYRDMA_API int anyrdma_group_arm(struct anyrdma_group *group);
ANYRDMA_API int anyrdma_group_fd(const struct anyrdma_group *group);

ANYRDMA_API void anyrdma_group_get_stats(struct anyrdma_group *group,
                                         struct anyrdma_group_stats *stats, size_t stats_size);

#endif
