/*
 * The socket connection manager: connects RC, UC and UD QPs through a handshake over TCP.
 *
 *     client                                  server
 *                                             anyrdma_scm_listen()
 *     anyrdma_scm_connect()   -- request -->  ANYRDMA_SCM_REQUEST
 *     ANYRDMA_SCM_ESTABLISHED <-- reply ----  anyrdma_connection_accept()
 *                             -- ready ---->  ANYRDMA_SCM_ESTABLISHED
 *
 * The manager takes a QP from INIT to RTS, and to ERR when an established connection ends. The
 * socket stays open, so that each end learns of the other's death. Handshakes advance only inside
 * the calls that take a time-out and anyrdma_connection_wait(). Nothing is authenticated.
 *
 * Threads: a manager and its connections are for one thread at a time. Managers are independent,
 * also on one port, and anyrdma_connection_move() hands a connection from one to another.
 */
#ifndef ANYRDMA_SCM_H
#define ANYRDMA_SCM_H

#include <anyrdma/port.h>
#include <sys/socket.h>

#define ANYRDMA_MAX_PRIVATE_DATA 1024

struct anyrdma_scm;
struct anyrdma_connection;

struct anyrdma_scm_options {
    size_t struct_size;
    uint32_t timeout_ms; /* for each step of a handshake; default 10,000 */
    /*
     * How many requests may await an answer before more are rejected as busy, and how many clients
     * may be connected without a request before the oldest is dropped. Default 1,024. Those clients
     * also get no more than half of the descriptors that the process has to spare.
     */
    uint32_t max_pending;
    /*
     * The listener takes only connections to this network interface, so managers for different
     * interfaces can share a TCP port. Copied. Before Linux 5.7 it needs CAP_NET_RAW.
     */
    const char *interface;
};

/* The last three end a connection, and anyrdma_connection_status() says why. */
enum anyrdma_scm_event {
    ANYRDMA_SCM_REQUEST = 1, /* a new connection, now the caller's to accept, reject or destroy */
    ANYRDMA_SCM_ESTABLISHED = 2,
    ANYRDMA_SCM_REJECTED = 3,
    ANYRDMA_SCM_FAILED = 4,       /* before it was established */
    ANYRDMA_SCM_DISCONNECTED = 5, /* after it was established */
};

/* Every reason but the first comes from the peer's manager. More may be added. */
enum anyrdma_reject_reason {
    ANYRDMA_REJECT_USER = 1,
    ANYRDMA_REJECT_VERSION = 2,
    ANYRDMA_REJECT_MALFORMED = 3,
    ANYRDMA_REJECT_BUSY = 4,
    ANYRDMA_REJECT_TIMEOUT = 5,
    ANYRDMA_REJECT_MISMATCH = 6,    /* of QP types or link layers */
    ANYRDMA_REJECT_DEVICE = 7,      /* its port or QP failed */
    ANYRDMA_REJECT_RESOURCES = 8,   /* it is out of descriptors, memory or QPs */
    ANYRDMA_REJECT_UNREACHABLE = 9, /* its port has no path to this end's GID */
};

/* Zero is a useful value of these fields, and counts only if the flag is set. */
enum anyrdma_connection_flags {
    ANYRDMA_CONNECTION_USE_ACK_TIMEOUT = 1 << 0,
    ANYRDMA_CONNECTION_USE_RETRY_COUNT = 1 << 1,
    ANYRDMA_CONNECTION_USE_RNR_RETRY = 1 << 2,
    ANYRDMA_CONNECTION_USE_RNR_TIMER = 1 << 3,
};

/* The flags and their four fields are for RC, and refused for other QPs. */
struct anyrdma_connection_options {
    size_t struct_size;
    const void *private_data; /* copied */
    size_t private_length;
    uint32_t flags;        /* enum anyrdma_connection_flags */
    uint32_t mtu;          /* enum ibv_mtu: an upper bound; default: the ports' */
    uint8_t ack_timeout;   /* these four as in ibv_modify_qp(); default 16 (0.27 s) */
    uint8_t retry_count;   /* default 7 */
    uint8_t rnr_retry;     /* default 7 (for ever) */
    uint8_t rnr_timer;     /* default 12 (0.64 ms) */
    uint8_t read_depth;    /* an upper bound on reads and atomics under way; default 16 */
    uint8_t service_level; /* up to 15, or 7 on RoCE */
    uint8_t traffic_class; /* on InfiniBand, it makes both ends send a GRH */
    uint8_t reserved;      /* zero */
    /*
     * For a connect only: the IPv4 or IPv6 address that its socket binds, with any port if that is
     * 0. Only the host's addresses of the same family are tried. Copied.
     */
    const struct sockaddr *source;
};

struct anyrdma_connection_info {
    struct sockaddr_storage peer_address; /* of the TCP socket */
    struct ibv_ah_attr path;              /* once the QP is in RTS: for a UD address handle */
    uint32_t qp_type;                     /* enum ibv_qp_type, of the peer's QP */
    uint32_t peer_qp_number;
    uint32_t peer_qkey;
    uint32_t mtu;                          /* enum ibv_mtu, as agreed */
    uint32_t read_depth;                   /* of this end, as agreed */
    uint32_t reject_reason;                /* enum anyrdma_reject_reason, or 0 */
    struct sockaddr_storage local_address; /* of the TCP socket, once that is connected */
};

/* `port` must outlive the manager. */
ANYRDMA_API int anyrdma_scm_create(struct anyrdma_port *port,
                                   const struct anyrdma_scm_options *options,
                                   struct anyrdma_scm **scm);

/* Also destroys the manager's connections. */
ANYRDMA_API void anyrdma_scm_destroy(struct anyrdma_scm *scm);

/*
 * Listens, once for each manager, and returns the TCP port. A NULL `host` means every IPv4 and
 * IPv6 address. `service` is a port number or name; "0" picks a free port.
 */
ANYRDMA_API int anyrdma_scm_listen(struct anyrdma_scm *scm, const char *host, const char *service);

/*
 * Starts to connect `qp`, which is in INIT and must outlive the connection. Blocks only to resolve
 * a host name. Each address of the host is tried until one answers.
 */
ANYRDMA_API int anyrdma_scm_connect(struct anyrdma_scm *scm, const char *host, const char *service,
                                    struct ibv_qp *qp,
                                    const struct anyrdma_connection_options *options,
                                    struct anyrdma_connection **connection);

/* Readable while anyrdma_scm_next_event() has work, which may or may not end in an event. */
ANYRDMA_API int anyrdma_scm_fd(const struct anyrdma_scm *scm);

/* Returns an enum anyrdma_scm_event, and the connection that it is about. */
ANYRDMA_API int anyrdma_scm_next_event(struct anyrdma_scm *scm, int timeout_ms,
                                       struct anyrdma_connection **connection);

/* Takes the next ANYRDMA_SCM_REQUEST and returns 0. Other events stay queued. */
ANYRDMA_API int anyrdma_scm_next_request(struct anyrdma_scm *scm, int timeout_ms,
                                         struct anyrdma_connection **connection);

/*
 * Answers a request with `qp`, which is in INIT and must outlive the connection. Never blocks.
 * After -EINVAL or -EOPNOTSUPP the request is still open; any other failure ends it.
 */
ANYRDMA_API int anyrdma_connection_accept(struct anyrdma_connection *connection, struct ibv_qp *qp,
                                          const struct anyrdma_connection_options *options);

/* These two end the connection, with no event at this end. It must still be destroyed. */
ANYRDMA_API int anyrdma_connection_reject(struct anyrdma_connection *connection,
                                          const void *private_data, size_t private_length);
ANYRDMA_API int anyrdma_connection_disconnect(struct anyrdma_connection *connection,
                                              const void *private_data, size_t private_length);

/*
 * After connect or accept, blocks until the handshake is over. Returns 0 if it succeeded and else
 * the status, in place of the event. Other connections advance meanwhile.
 */
ANYRDMA_API int anyrdma_connection_wait(struct anyrdma_connection *connection);

/*
 * 0 while established, and -EINPROGRESS before. Afterwards: -ECONNREFUSED (nobody listens, or
 * rejected), -ETIMEDOUT, -EPROTO (garbled), -EPIPE (either end disconnected), -ECONNRESET (the
 * peer vanished), or the error of a socket or verbs call.
 */
ANYRDMA_API int anyrdma_connection_status(const struct anyrdma_connection *connection);

/* Of the peer's latest request, reply, reject or disconnect. Valid until the manager next runs. */
ANYRDMA_API const void *anyrdma_connection_private_data(const struct anyrdma_connection *connection,
                                                        size_t *length);

ANYRDMA_API void anyrdma_connection_get_info(const struct anyrdma_connection *connection,
                                             struct anyrdma_connection_info *info,
                                             size_t info_size);

/* A pointer of the caller's, at first NULL. */
ANYRDMA_API void anyrdma_connection_set_context(struct anyrdma_connection *connection,
                                                void *context);
ANYRDMA_API void *anyrdma_connection_context(const struct anyrdma_connection *connection);

/* Hands a connection and its events to another manager of the same port. Both must be idle. */
ANYRDMA_API int anyrdma_connection_move(struct anyrdma_connection *connection,
                                        struct anyrdma_scm *scm);

/* Rejects or disconnects if need be, and drops the connection's events. The QP is not destroyed. */
ANYRDMA_API void anyrdma_connection_destroy(struct anyrdma_connection *connection);

#endif
