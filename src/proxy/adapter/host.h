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

#include "base/clock.h"
#include "cm/protocol/table.h"
#include "core/host/socket_name.h"
#include "proxy/adapter/queue.h"

/* Far less than a QP's time-out, so that a host which is back is not taken for dead. */
#define AR_HOST_DIAL_GAP_NS (20 * AR_MS)
/*
 * On RoCE, Linux holds a QP's move to RTR for a second if the peer's GID does not answer, and the
 * data thread with it. A host whose connection failed so is left alone for much longer.
 */
#define AR_HOST_STALL_NS (500 * AR_MS)
#define AR_HOST_STALL_GAP_NS (30 * AR_SECOND)

enum {
    AR_HOST_BUFFERS = 66, /* of a channel, for a window of 32 batches: twice a QP's */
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
    uint32_t overflows;                     /* of the queues of hosts that do take batches */
};

struct ar_peer_host {
    struct ar_list node;
    struct ar_cm_entry by_route;
    struct ar_meeting *meeting;
    struct ar_address route; /* as an arriving packet has it */

    struct anyrdma_channel *outbound; /* these three may be NULL */
    struct anyrdma_channel *inbound;
    struct anyrdma_channel *newcomer; /* takes the place of `inbound` with its first batch */
    bool is_connected;                /* `outbound` has finished its handshake */
    bool was_not_accepted;            /* its last request, which has been logged */
    struct ar_batch_queue queue;

    uint64_t used_ns;
    uint64_t taken_ns; /* when `outbound` last took a batch */
    uint64_t dialled_ns;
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

struct ar_host_address_text {
    char text[INET6_ADDRSTRLEN + IF_NAMESIZE];
};

/* One of its route's two addresses, as in "192.0.2.7" or "fe80::1%eth0". */
struct ar_host_address_text ar_peer_host_address(const struct ar_peer_host *host,
                                                 const union ibv_gid *gid);
#define ar_peer_host_name(host) (ar_peer_host_address(host, &(host)->route.sgid).text)
union ar_socket_name ar_peer_host_socket_name(const struct ar_peer_host *host,
                                              const union ibv_gid *gid);

/* For a channel in either direction. */
struct anyrdma_channel_options ar_peer_host_options(const struct ar_peer_host *host);

static inline void ar_peer_host_count(struct ar_peer_host *host, enum ar_host_counter counter,
                                      uint64_t amount)
{
    host->counters[counter] += amount;
    host->meeting->totals[counter] += amount;
}

/* Hosts count in milliseconds, and the data path should not pay for more. */
static inline uint64_t ar_hosts_now_ns(void)
{
    return ar_clock_ns(CLOCK_MONOTONIC_COARSE);
}
