/*
 * What the socket connection manager and its connections share: an epoll set, a timer and events.
 */
#pragma once

#include <net/if.h>
#include <sys/epoll.h>

#include "base/list.h"
#include "kit/fork.h"
#include "kit/pairing.h"
#include "kit/tcp.h"

enum ar_connection_state {
    AR_CONNECTION_DIALLING,
    AR_CONNECTION_AWAITING_REPLY,
    AR_CONNECTION_AWAITING_REQUEST,
    AR_CONNECTION_AWAITING_ANSWER, /* for the program to accept or reject */
    AR_CONNECTION_AWAITING_READY,
    AR_CONNECTION_ESTABLISHED,
    AR_CONNECTION_ENDED,
    AR_CONNECTION_STATES,
};

struct anyrdma_scm {
    struct anyrdma_port *port;
    struct anyrdma_scm_options options;
    char interface[IF_NAMESIZE]; /* empty for all */
    uint32_t generation;
    int epoll_fd;
    int timer_fd; /* fires at the next deadline, or at once while events wait */
    int listen_fd;
    uint64_t timer_ns;
    uint64_t resume_ns; /* when a listener that ran out of descriptors tries again */
    uint64_t wake_ns;   /* when its descriptor is to turn readable, for a group's own sake */
    /* The connections in each state, oldest first, which is also the order of their deadlines. */
    struct ar_list states[AR_CONNECTION_STATES];
    size_t counts[AR_CONNECTION_STATES];
    struct ar_list eventful; /* the connections that have events */
};

struct anyrdma_connection {
    struct anyrdma_scm *scm;
    struct ar_list state_node;
    struct ar_list event_node;
    enum ar_connection_state state;
    uint64_t deadline_ns;
    uint32_t events;  /* a bit for each enum anyrdma_scm_event that waits */
    bool known;       /* to the caller; otherwise it is freed as soon as it ends */
    bool established; /* now or earlier */
    void *context;

    int fd;
    struct sockaddr_storage peer_address;
    struct sockaddr_storage local_address;
    struct sockaddr_storage source; /* to bind, unless its family is AF_UNSPEC */
    struct addrinfo *addresses;     /* while dialling */
    const struct addrinfo *untried;
    struct ar_pairing pairing;

    int status;
    uint32_t reject_reason;
    char message[AR_MESSAGE_SIZE];

    size_t private_length;
    uint8_t private_data[ANYRDMA_MAX_PRIVATE_DATA]; /* the peer's; while dialling, our own */
    size_t input_length;
    uint8_t input[AR_HANDSHAKE_MAX_SIZE];
};

#define ar_peer_name(connection) (ar_tcp_name(&(connection)->peer_address).text)

/* The state must have a connection. */
static inline struct anyrdma_connection *ar_scm_oldest(const struct anyrdma_scm *scm, size_t state)
{
    return ar_list_first(&scm->states[state], struct anyrdma_connection, state_node);
}

/* As epoll_ctl(). `owner` is a connection, the manager for its listener, or NULL only to wake. */
int ar_scm_epoll_ctl(const struct anyrdma_scm *scm, int operation, int fd, uint32_t events,
                     void *owner);

uint64_t ar_scm_next_deadline_ns(const struct anyrdma_scm *scm);
void ar_scm_set_timer(struct anyrdma_scm *scm, uint64_t time_ns);
/* Every public call that changes states or events ends with this. */
void ar_scm_update_timer(struct anyrdma_scm *scm);
void ar_scm_wake_by(struct anyrdma_scm *scm, uint64_t time_ns);

void ar_scm_add_event(struct anyrdma_connection *connection, enum anyrdma_scm_event event);
void ar_scm_drop_events(struct anyrdma_connection *connection, uint32_t events);
