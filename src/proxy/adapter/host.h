/*
 * Another host's proxy, as reached between one address of ours and one of its own.
 *
 * Each direction has its own channel. We send only on one that we have dialled, so packets reach
 * none but the holder of that host's port. What comes in has the addresses of the TCP connection,
 * so nobody can speak for another host.
 */
#pragma once

#include <anyrdma/group.h>
#include <net/if.h>
#include <netinet/in.h>

#include "cm/protocol/table.h"
#include "proxy/adapter/queue.h"

enum {
    AR_HOST_BUFFERS = 34, /* of a channel, which gives a window of 16 batches */
};

#define AR_HOST_COUNTERS(X)                   \
    X(SENT_PACKETS, "sent_packets")           \
    X(SENT_BYTES, "sent_bytes")               \
    X(RECEIVED_PACKETS, "received_packets")   \
    X(RECEIVED_BYTES, "received_bytes")       \
    X(UNSENT_PACKETS, "unsent_packets")       \
    X(MALFORMED_BATCHES, "malformed_batches") \
    X(CONNECTIONS, "connections")

enum ar_host_counter {
#define X(id, name) AR_HOST_##id,
    AR_HOST_COUNTERS(X)
#undef X
    AR_HOST_COUNTER_COUNT
};

/* What all hosts are reached through. */
struct ar_meeting {
    struct anyrdma_port *port;
    struct anyrdma_group *group;
    uint16_t tcp_port;
    uint64_t totals[AR_HOST_COUNTER_COUNT]; /* also of hosts that are forgotten */
    struct anyrdma_channel *lender;         /* of the batch that was last received, or NULL */
};

struct ar_peer_host {
    struct ar_list node;
    struct ar_cm_entry by_route;
    struct ar_meeting *meeting;
    struct ar_address route; /* as an arriving packet has it */

    struct anyrdma_channel *outbound; /* these two may be NULL */
    struct anyrdma_channel *inbound;
    bool is_connected; /* `outbound` has finished its handshake */
    struct ar_batch_queue queue;

    uint64_t sent_ns;
    uint64_t heard_ns;
    uint64_t next_dial_ns;
    uint64_t next_accept_ns;
    uint64_t counters[AR_HOST_COUNTER_COUNT];
    char error[256]; /* why `outbound` last ended; empty once another is connected */
};

/* The private data of a reject is one byte: one of these. */
enum ar_refusal {
    AR_REFUSED_VERSION,
    AR_REFUSED_ADDRESS,
    AR_REFUSED_HOSTS,
    AR_REFUSED_HASTE,
    AR_REFUSALS,
};

/* Uses up the request. */
void ar_meeting_refuse(struct anyrdma_connection *request, enum ar_refusal refusal);

struct ar_host_address_text {
    char text[INET6_ADDRSTRLEN + IF_NAMESIZE];
};

/* One of its route's two addresses, as in "192.0.2.7" or "fe80::1%eth0". */
struct ar_host_address_text ar_peer_host_address(const struct ar_peer_host *host,
                                                 const union ibv_gid *gid);
bool ar_peer_host_would_dial(const struct ar_peer_host *host, uint64_t now_ns);
/* Dials if need be. What can be neither sent nor queued is lost. */
void ar_peer_host_send(struct ar_peer_host *host, const struct ar_batch_pieces *batch,
                       uint64_t now_ns);
/* Uses up the request. Its channel takes the place of the last, whose far end may have crashed. */
void ar_peer_host_accept(struct ar_peer_host *host, struct anyrdma_connection *request,
                         uint64_t now_ns);
/* For an event of one of its channels. Packets last until the meeting's `lender` is released. */
void ar_peer_host_serve(struct ar_peer_host *host, struct anyrdma_channel *channel,
                        struct ar_batch_packets *batch, uint64_t now_ns);
/* Whether all that was sent has arrived, or never will. */
bool ar_peer_host_is_flushed(const struct ar_peer_host *host);
void ar_peer_host_hang_up(struct ar_peer_host *host);
