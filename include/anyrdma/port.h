/*
 * An open port of a device, with a protection domain and a cache of the port's addresses, so that
 * making a connection queries nothing.
 *
 * The handle reads the device's asynchronous events, and refreshes the cache after those of its
 * port. It does so whenever a connection is made and in anyrdma_port_process_events(). Do not call
 * ibv_get_async_event() on its context: use `on_event`.
 *
 * A context of the caller's keeps its events and its descriptor's flags. The handle then refreshes
 * the cache at those same moments, event or not, unless it has ANYRDMA_PORT_READ_EVENTS.
 *
 * Threads: every function but anyrdma_port_close() is thread-safe.
 */
#ifndef ANYRDMA_PORT_H
#define ANYRDMA_PORT_H

#include <anyrdma/common.h>

/* The Q_Key that anyrdma_port_init_qp() gives to UD QPs. */
#define ANYRDMA_QKEY UINT32_C(0x414e5952)

struct anyrdma_port;

enum anyrdma_port_flags {
    /*
     * Use `gid_index` for every connection, even if it is 0. With no index, a RoCE connection takes
     * the GID of its TCP socket's address if there is one, and else the best: RoCEv2 before v1;
     * then IPv4, global IPv6, link-local, loopback.
     */
    ANYRDMA_PORT_USE_GID_INDEX = 1 << 0,
    /*
     * Be the only reader of the events of the caller's context, whose async_fd the caller has made
     * non-blocking. On such a context, `on_event` needs this flag.
     */
    ANYRDMA_PORT_READ_EVENTS = 1 << 1,
};

struct anyrdma_port_options {
    size_t struct_size;
    const char *device; /* default: the first with a port that will do */
    /*
     * Sees each asynchronous event before it is acknowledged, on the thread that read it. It must
     * not destroy the event's object, nor call into a manager or channel.
     */
    void (*on_event)(const struct ibv_async_event *event, void *context);
    void *context;
    uint32_t flags;       /* enum anyrdma_port_flags */
    uint32_t port_number; /* default: the first that is ACTIVE */
    uint32_t gid_index;
    uint32_t reserved; /* zero */
    /* Use these, which stay the caller's and must outlive the handle. A PD implies its context. */
    struct ibv_context *device_context;
    struct ibv_pd *pd; /* not a parent domain */
};

struct anyrdma_port_info {
    union ibv_gid gid;  /* the one asked for, or the best */
    uint64_t refreshes; /* of the cache, since the port was opened */
    uint32_t gid_index;
    uint32_t port_number;
    uint32_t state;      /* enum ibv_port_state */
    uint32_t mtu;        /* enum ibv_mtu */
    uint32_t link_layer; /* IBV_LINK_LAYER_* */
    uint32_t lid;
    uint32_t max_message_size;
    int32_t numa_node; /* of the device, or -1 */
};

/*
 * -ENODEV: no such device or port. -ENETDOWN: not ACTIVE. -EADDRNOTAVAIL: no such GID. -EOPNOTSUPP:
 * the device is neither InfiniBand nor RoCE.
 */
ANYRDMA_API int anyrdma_port_open(const struct anyrdma_port_options *options,
                                  struct anyrdma_port **port);

/* Everything made from the port, or from a context or PD of its own, must be destroyed first. */
ANYRDMA_API void anyrdma_port_close(struct anyrdma_port *port);

ANYRDMA_API struct ibv_context *anyrdma_port_context(const struct anyrdma_port *port);
ANYRDMA_API struct ibv_pd *anyrdma_port_pd(const struct anyrdma_port *port);

/* The device's limits, as they were when the port was opened. */
ANYRDMA_API const struct ibv_device_attr *anyrdma_port_limits(const struct anyrdma_port *port);

/* Copies the cache. */
ANYRDMA_API void anyrdma_port_get_info(struct anyrdma_port *port, struct anyrdma_port_info *info,
                                       size_t info_size);

/* Readable when anyrdma_port_process_events() has work. -EINVAL if the port reads no events. */
ANYRDMA_API int anyrdma_port_fd(const struct anyrdma_port *port);

/* Handles the events that are waiting, and returns their number. Never blocks. */
ANYRDMA_API int anyrdma_port_process_events(struct anyrdma_port *port);

/*
 * Moves a new RC, UC or UD QP to INIT on this port, ready for receives and for the connection
 * manager. `access` is what the peer may do: IBV_ACCESS_REMOTE_* flags, of which UC can use only
 * the write and UD none.
 */
ANYRDMA_API int anyrdma_port_init_qp(struct anyrdma_port *port, struct ibv_qp *qp, uint32_t access);

#endif
