/*
 * The proxy's state, and how it emits a packet or a refusal. The files that build on it start no
 * thread and never wait, so that tests can drive them. One lock guards it all: see daemon.h.
 */
#pragma once

#include <sys/socket.h>

#include "base/list.h"
#include "cm/protocol/table.h"
#include "link/roce/udp.h"
#include "proxy/daemon/config.h"
#include "proxy/packet_ring.h"
#include "proxy/protocol.h"

/* For each client and for the UDP port. A client's are named from the client's side. */
#define AR_PROXY_COUNTERS(X)                    \
    X(SENT_PACKETS, "sent_packets")             \
    X(SENT_BYTES, "sent_bytes")                 \
    X(RECEIVED_PACKETS, "received_packets")     \
    X(RECEIVED_BYTES, "received_bytes")         \
    X(REFUSED_PACKETS, "refused_packets")       \
    X(UNROUTABLE_PACKETS, "unroutable_packets") \
    X(OVERFLOWED_PACKETS, "overflowed_packets") \
    X(CM_MESSAGES, "cm_messages")

enum ar_proxy_counter {
#define X(id, name) AR_PROXY_##id,
    AR_PROXY_COUNTERS(X)
#undef X
    AR_PROXY_COUNTER_COUNT
};

/* Where packets come from: a client, or the wire. */
struct ar_proxy_account {
    uint64_t counters[AR_PROXY_COUNTER_COUNT];
    uint32_t queued_mads;
};

/* An interface, or all of them, as port 1 of an adapter. */
struct ar_proxy_device {
    struct ar_list node;
    char name[IF_NAMESIZE];
    uint32_t users;
    struct ar_netifs netifs;
};

/* A connection to the control socket. It is a client once it has a block of QP numbers. */
struct ar_proxy_client {
    struct ar_list node;
    int socket;
    int bell;
    struct ucred credentials;
    uint64_t netns; /* names its network namespace; 0 if the kernel does not say */
    uint32_t block;
    struct ar_proxy_device *device;
    struct ar_packet_rings *rings;
    struct ar_packet_ring outbound;
    struct ar_packet_ring inbound;
    struct ar_list unpublished; /* on the proxy's list while `inbound` holds unseen packets */
    bool is_broken;
    struct ar_list leaving; /* it has hung up, and its ring is being read up to `last_position` */
    uint32_t last_position;
    struct ar_proxy_account account;

    struct ar_list connections;
    struct ar_list closing; /* connections that may still have packets in the ring */
    struct ar_list ports;
    struct ar_list memberships;
    struct ar_list sessions; /* oldest first */
    uint32_t connection_count;
    uint32_t closing_count;
    uint32_t port_count;
    uint32_t membership_count;
    uint32_t session_count;
};

struct ar_proxy {
    struct ar_proxy_config config;
    uid_t owner;
    uint64_t hash_seed; /* keeps clients from choosing keys that collide */
    int ring_node;      /* or -1 */
    /* Access to the host, which tests replace. */
    int (*open_wire)(const struct ar_udp_config *config, struct ar_carrier **carrier);
    int (*read_netifs)(const char *interface, struct ar_netifs *netifs);
    int (*find_route)(const struct ar_address *address, struct ar_ip_route *route);

    struct ar_carrier *wire; /* while any device is open */
    struct ar_proxy_account wire_account;
    struct ar_list devices;
    struct ar_list clients;
    struct ar_list unpublished;
    uint32_t client_count;
    uint64_t admitted_clients;
    uint64_t refused_clients;
    uint64_t evicted_clients;
    struct ar_proxy_client *by_block[AR_BLOCK_COUNT];

    struct ar_list mads;           /* for the connection manager */
    struct ar_list early_requests; /* REQs that wait for a listener */
    uint32_t early_count;
    struct ar_cm_table connections_by_qpn;
    struct ar_cm_table connections_by_remote;
    struct ar_cm_table ports;
    struct ar_cm_table memberships;
    struct ar_cm_table sessions;
};

static inline uint64_t ar_proxy_key(const struct ar_proxy *proxy, const union ibv_gid *gid,
                                    uint64_t number)
{
    const uint64_t parts[] = {gid->global.subnet_prefix, gid->global.interface_id, number};
    uint64_t key = proxy->hash_seed;

    for (size_t i = 0; i < ar_countof(parts); i++) {
        key = ar_cm_hash(key ^ parts[i]);
        key ^= key >> 32;
    }
    return key;
}

/* The client whose QP this is, or NULL. */
static inline struct ar_proxy_client *ar_proxy_owner(const struct ar_proxy *proxy, uint32_t qpn)
{
    return proxy->by_block[(qpn >> AR_BLOCK_BITS) % AR_BLOCK_COUNT];
}

/* Such processes can reach each other without the proxy, so it need not keep them apart. */
static inline bool ar_proxy_same_user_and_netns(const struct ar_proxy_client *a,
                                                const struct ar_proxy_client *b)
{
    return a->credentials.uid == b->credentials.uid && a->netns == b->netns;
}

void ar_proxy_init(struct ar_proxy *proxy, const struct ar_proxy_config *config);
/* Puts the reason in the reply, and returns `error`. */
AR_PRINTF(3, 4)
int ar_proxy_refuse(struct ar_proxy_reply *reply, int error, const char *format, ...);

/* Puts a packet in the client's ring, where it is seen after ar_proxy_publish(). */
void ar_proxy_deliver(struct ar_proxy *proxy, struct ar_proxy_client *client,
                      const struct ar_address *address, const struct ar_frame *frame);
void ar_proxy_publish(struct ar_proxy *proxy);
void ar_proxy_transmit(struct ar_proxy *proxy, const struct ar_address *address,
                       const struct ar_frame *frames, size_t count);
