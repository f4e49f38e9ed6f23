/*
 * The bus is how a host's processes meet, with no daemon and no file. A device claims a block of
 * QP numbers by listening on a Unix socket that is named for the block, so any QP number says
 * where its owner is. A connection joins two processes of one user for one service. It carries
 * messages and descriptors in order and without loss, and hangs up when either process ends.
 *
 * A connection has no socket of its own. The bus keeps a few to the processes that it wrote to last
 * (bus_contact.h), and a few from those that wrote to it last (bus_inbox.h).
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
struct ar_bus_contact;

enum ar_bus_verdict {
    AR_BUS_TAKEN,
    AR_BUS_LATER, /* something has run out: the message stays first in line, and comes again */
    AR_BUS_INVALID,
};

/* A request from a process that waits for the reply. */
struct ar_bus_call {
    struct ar_bus_service *service;
    int socket;
    bool is_to_first_block;
};

struct ar_bus_service {
    enum ar_bus_service_id id;
    uint32_t version; /* 0 if every release can use it */
    /* The text before and after "process PID" in the message about a version mismatch. */
    const char *complaint[2];

    /*
     * The rest run on the progress thread, and any may be NULL. A message starts with its header,
     * and has more than that.
     */

    /* For connections. The bus closes `fds` afterwards. An invalid message hangs up. */
    enum ar_bus_verdict (*receive)(struct ar_bus_connection *connection, void *message, size_t size,
                                   const int fds[AR_MAX_ATTACHED]);
    /* After all that the peer had sent. It must then call ar_bus_release(), now or later. */
    void (*hung_up)(struct ar_bus_connection *connection);

    /* For ar_bus_post(), in a service without connections. */
    void (*take)(struct ar_bus_service *service, void *message, size_t size);
    /* What was posted is lost, as the block's owner lacks the service. */
    void (*refused)(struct ar_bus_service *service, uint32_t block);

    void (*answer)(const struct ar_bus_call *call, void *message, size_t size);
};

/* Either process can begin it, and both get the same one. */
struct ar_bus_connection {
    struct ar_bus_contact *contact;
    struct ar_bus_service *service;
    void *owner;    /* the service's, to set and read under a lock of its own; at first NULL */
    uint32_t block; /* the peer's */
    _Atomic bool is_hung_up;
};

/* How hard a message is tried. None waits, and each but the last also fills further sockets. */
enum ar_bus_effort {
    AR_BUS_SURELY,  /* kept in this process if need be. It can have no descriptors */
    AR_BUS_AT_ONCE, /* it outlives this process, or the call fails */
    AR_BUS_IF_ROOM, /* ... as it does if the receiver is far behind */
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
 * Finds or makes the connection, and never waits. Call it under the lock that `hung_up` takes. NULL
 * and errno: ECONNREFUSED if nobody has the block, EACCES, explained, if another user does, or
 * ENOMEM. Unless it `checks`, the first two come as a hang-up, after the first message.
 */
struct ar_bus_connection *ar_bus_connect(struct ar_bus *bus, struct ar_bus_service *service,
                                         uint32_t block, bool checks);

/* Fills in the header. Returns 0 or an errno value: EPIPE if the connection has ended. */
int ar_bus_send(const struct ar_bus_connection *connection, struct ar_bus_header *message,
                size_t size, const int fds[AR_MAX_ATTACHED], enum ar_bus_effort effort);

/* The same with AR_BUS_IF_ROOM, to whoever has the block. Fails also as ar_bus_connect() does. */
int ar_bus_post(struct ar_bus *bus, const struct ar_bus_service *service, uint32_t block,
                struct ar_bus_header *message, size_t size);

/* 0 if it is in a PID namespace that we cannot see, or has not been reached yet. */
pid_t ar_bus_pid(const struct ar_bus_connection *connection);

/*
 * Shows the bus the peer's robust futex, until the hang-up. It can then tell without a system call
 * that the peer lives.
 */
void ar_bus_show_life(const struct ar_bus_connection *connection, const _Atomic uint32_t *futex);

/* Whether the peer's last thread has left the kernel. It allocates nothing, and takes no lock of
 * the bus. */
bool ar_bus_has_ended(const struct ar_bus_connection *connection);

void ar_bus_release(struct ar_bus_connection *connection);

/*
 * The bus holds a few descriptors in reserve, so that a program which has used up its own keeps its
 * peers. After EMFILE this frees one, if it can. Restock as soon as the need is over.
 */
bool ar_bus_free_descriptor(struct ar_bus *bus);
void ar_bus_restock(struct ar_bus *bus);

/* These three on the progress thread. */

/* Whether a message may wait to be read, at either end. */
bool ar_bus_has_unread(const struct ar_bus_connection *connection);
/* Whether one from any process waits here. */
bool ar_bus_has_arrivals(struct ar_bus *bus);
/* `fd` is -1 for none. */
void ar_bus_answer(const struct ar_bus_call *call, struct ar_bus_header *message, size_t size,
                   int fd);

/* Waits for a reply of the same size, which replaces the message. Returns 0 or an errno value. */
int ar_bus_call(struct ar_bus *bus, struct ar_bus_service *service, uint32_t block,
                struct ar_bus_header *message, size_t size);

/* Holds a name on the host until the socket is closed. -1 and errno if somebody else does. */
AR_PRINTF(2, 3) int ar_host_claim_name(const struct ar_host *host, const char *format, ...);
