/*
 * The bus is how a host's processes meet, with no daemon and no file. A device claims a block of
 * QP numbers by listening on a Unix socket that is named for the block, so any QP number says
 * where its owner is. A connection joins two processes of one user for one service. It carries
 * messages and descriptors in order and without loss, and hangs up when either process ends.
 */
#pragma once

#include "base/socket.h"
#include "core/host/bus_protocol.h"
#include "core/host/host.h"
#include "core/process/process.h"

enum {
    AR_BUS_MESSAGE_BYTES = 65 * 1024,
};

struct ar_bus;
struct ar_bus_connection;

struct ar_bus_service {
    enum ar_bus_service_id id;
    uint32_t version; /* 0 if every release can use it */
    /* The text before and after "process PID" in the message about a version mismatch. */
    const char *complaint[2];

    /* The rest run on the progress thread. */

    /* The message starts with its header. The bus closes `fds` afterwards. False hangs up. */
    bool (*receive)(struct ar_bus_connection *connection, void *message, size_t size,
                    const int fds[AR_MAX_ATTACHED]);
    /* Called only if `owner` is set. The owner must then call ar_bus_release(), now or later. */
    void (*hung_up)(struct ar_bus_connection *connection);
    /* After ar_bus_await_room(). */
    void (*has_room)(struct ar_bus_connection *connection);
};

struct ar_bus_connection {
    struct ar_watch watch;
    struct ar_bus *bus;
    struct ar_bus_service *service; /* NULL until the first message, if the peer connected */
    void *owner;                    /* the service's to set */
    uint32_t block;                 /* the peer's, or 0 if it was the peer that connected */
    pid_t pid;                      /* 0 if it is in a PID namespace that we cannot see */
    bool is_hung_up;
    struct ar_task disposal;
    struct ar_list node;
};

/*
 * Claims `*block`, or any if that is 0. The host may lower `max_qps`. Returns 0 or an errno value,
 * which is explained in the second case.
 */
int ar_bus_open(struct ar_host *host, struct ar_bus **bus, uint32_t *block, uint32_t *max_qps);

/* Claims one more of the blocks that a device can have. One call at a time. */
bool ar_bus_add_block(struct ar_bus *bus, struct ar_blocks *blocks);

/* The service must last as long as the process. */
void ar_bus_add_service(struct ar_bus *bus, struct ar_bus_service *service);

/*
 * Never waits. NULL and errno: ECONNREFUSED if nobody has the block, and EACCES, explained, if
 * another user does. `hung_up` can be called before this returns.
 */
struct ar_bus_connection *ar_bus_connect(struct ar_bus *bus, struct ar_bus_service *service,
                                         uint32_t block, void *owner);

/* Fills in the header, and never waits. Returns 0 or an errno value: EAGAIN if there is no room. */
int ar_bus_send(const struct ar_bus_connection *connection, struct ar_bus_header *message,
                size_t size, const int fds[AR_MAX_ATTACHED]);

void ar_bus_await_room(struct ar_bus_connection *connection, bool awaits);
/* Whether a message waits to be read, at either end. */
bool ar_bus_has_unread(const struct ar_bus_connection *connection);

/* On the progress thread. What was sent still arrives. */
void ar_bus_hang_up(struct ar_bus_connection *connection);
void ar_bus_release(struct ar_bus_connection *connection);

/* Waits for a reply of the same size, which replaces the message. Returns 0 or an errno value. */
int ar_bus_call(struct ar_bus *bus, struct ar_bus_service *service, uint32_t block,
                struct ar_bus_header *message, size_t size);

/* Holds a name on the host until the socket is closed. -1 and errno if somebody else does. */
AR_PRINTF(2, 3) int ar_host_claim_name(const struct ar_host *host, const char *format, ...);
