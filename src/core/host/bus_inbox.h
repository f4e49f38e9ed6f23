/*
 * The receiving half of the bus: a listener for each block, and the sockets that were accepted
 * last. When there are too many, one is read to its end and closed, with a notice that has its
 * sender connect again. All but ar_inbox_listen() is for the progress thread.
 */
#pragma once

#include "core/host/bus_contact.h"

struct ar_inbox_socket {
    struct ar_inbox *inbox;
    struct ar_watch watch; /* its `fd` is -1 while the place is free */
    pid_t pid;
    uint16_t block;   /* ours, at which it came in */
    bool is_admitted; /* else it is from a contact that has changed its user */
    bool is_routed;   /* else it may be a call */
    bool is_stuck;    /* its first message has to wait */
    uint64_t last_use;
};

struct ar_inbox {
    struct ar_bus_contacts *contacts;
    /* AR_BUS_INVALID closes the socket. */
    enum ar_bus_verdict (*deliver)(struct ar_inbox_socket *socket, void *message, size_t size,
                                   const int fds[AR_MAX_ATTACHED]);

    struct ar_inbox_listener {
        struct ar_inbox *inbox;
        struct ar_watch watch;
        _Atomic uint16_t block; /* 0 while it is unused */
    } listeners[AR_DEVICE_BLOCKS];
    struct ar_inbox_socket sockets[AR_BUS_SOCKETS];
    struct ar_inbox_socket newcomer; /* accepted, but not to be read yet */
    uint64_t uses;
    bool is_paused;
    bool is_explained;
    struct ar_task resume;
    _Alignas(max_align_t) char message[sizeof(struct ar_bus_route) + AR_BUS_MESSAGE_BYTES];
};

/* Set `contacts` and `deliver` first. */
void ar_inbox_init(struct ar_inbox *inbox);

/* Takes over the bound socket, if it succeeds. Returns 0 or an errno value. */
int ar_inbox_listen(struct ar_inbox *inbox, uint32_t block, int fd);

/* Delivers all that has come so far. False if some of it, which may be from `pid`, has to wait. */
bool ar_inbox_drain(struct ar_inbox *inbox, pid_t pid);

/* Whether anything waits that may be from that process; or from any, if `pid` is 0. */
bool ar_inbox_has_arrivals(const struct ar_inbox *inbox, pid_t pid);
