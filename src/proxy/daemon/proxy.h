/*
 * The proxy's state. The files that build on it start no thread and never wait, so that tests can
 * drive them.
 *
 * The data thread works under `data_lock` and the CM thread under `cm_lock`. The operations thread
 * needs neither for its usual requests. What both of the others read (`by_index`, devices and the
 * wire) is changed with both locks. The order is `cm_lock`, `data_lock`, an inbox's, and then
 * either that of the ports or that of the queued MADs.
 */
#pragma once

#include <pthread.h>
#include <sys/socket.h>

#include "base/list.h"
#include "cm/protocol/table.h"
#include "link/roce/udp.h"
#include "proxy/backlog.h"
#include "proxy/daemon/config.h"
#include "proxy/daemon/ticket_lock.h"

/* For each client and for the wire. A client's are named from the client's side. */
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

enum {
    AR_PROXY_TEARDOWN_TRIES = 6,
    /* Of its descriptors, those that clients may not use up: its own, and some for callers. */
    AR_PROXY_OWN_DESCRIPTORS = 24,
    AR_PROXY_SPARE_DESCRIPTORS = 16,
    AR_PROXY_CLIENT_DESCRIPTORS = 2,
};

/* Where packets come from: a client, or the wire. */
struct ar_proxy_account {
    _Atomic uint64_t counters[AR_PROXY_COUNTER_COUNT];

    /* With `mads_lock`. */
    struct ar_list mads;
    struct ar_list turn; /* on the proxy's `mad_senders` while it has any */
    _Atomic uint32_t mad_count;
};

/* The writing end of a client's inbound ring. */
struct ar_proxy_inbox {
    pthread_mutex_t lock;
    struct ar_packet_ring ring;
    struct ar_backlog backlog; /* of MADs */
    _Atomic bool has_backlog;
    uint32_t mads; /* how many it has been given */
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
    struct ar_proxy_tables *tables;
    uint32_t netif_changes;
    struct ar_list leaving; /* it has hung up, and its ring is being read up to `last_position` */
    uint32_t last_position;
    uint64_t accepted_ns;
    struct ar_proxy_account account;
    struct ar_proxy_inbox inbox;

    /* With `data_lock`. The counts here and below are atomic for `--status`. */
    struct ar_packet_ring outbound;
    struct ar_list active; /* on the proxy's list while the data thread looks at its ring */
    uint64_t active_ns;
    uint64_t dialled_until_ns; /* how far ahead it has used up its share of new connections */
    bool is_shut;              /* its ring is corrupt, or has been read to its end */
    uint64_t losses[AR_PROXY_INDEXES / 64]; /* a bit for each index: see an echo's `has_lost` */
    uint32_t wire_overflows; /* the proxy's count, when the client was last told of one */
    struct ar_proxy_connection *connections; /* by ar_number_slot() */
    struct ar_list connected;
    struct ar_list memberships;
    _Atomic uint32_t connection_count;
    uint32_t membership_count;

    /* With `cm_lock`. Each list has its oldest first. */
    struct ar_list established_sessions;
    struct ar_list unsettled_sessions;
    _Atomic uint32_t session_count;

    /* With `ports_lock`. */
    struct ar_list ports;
    uint32_t port_count;
};

struct ar_proxy {
    struct ar_proxy_config config;
    uid_t owner;
    uint64_t hash_seed;
    uint64_t descriptor_limit;
    int manager_wake_fd; /* or -1 */
    /* Access to the host, which tests replace. */
    int (*open_wire)(const struct ar_udp_config *config, struct ar_carrier **carrier);
    int (*read_netifs)(const char *interface, struct ar_netifs *netifs);
    int (*find_route)(const struct ar_address *address, struct ar_ip_route *route);

    /* Changed with both locks. */
    /* The adapter; or the UDP port, while any device is open or a teardown is under way. */
    struct ar_carrier *wire;
    struct ar_list devices;
    struct ar_proxy_client *by_index[AR_PROXY_INDEXES];
    uint32_t client_count;

    /* The operations thread's own. */
    int ring_node; /* or -1 */
    bool is_adapter_down;
    struct ar_list clients;
    uint64_t admitted_clients;
    uint64_t refused_clients;

    _Alignas(AR_CACHE_LINE) struct ar_ticket_lock data_lock;
    struct ar_proxy_account wire_account;
    struct ar_list active;
    uint32_t active_count;
    uint64_t round_ns;                   /* when the data thread began its round */
    struct ar_proxy_client *unpublished; /* whose inbox is locked, for a run of packets */
    uint32_t wire_drops;                 /* the carrier's count */
    uint32_t wire_overflows;             /* how often that was seen to have changed */
    uint64_t counted_drops_ns;
    _Atomic uint64_t evicted_clients;
    uint64_t connections_made;
    struct ar_cm_table connections; /* by their far ends */
    struct ar_cm_table groups;
    struct ar_cm_table memberships;

    _Alignas(AR_CACHE_LINE) struct ar_ticket_lock cm_lock;
    struct ar_list early_requests; /* REQs that wait for a listener, oldest first */
    uint32_t early_count;
    struct ar_list teardowns[AR_PROXY_TEARDOWN_TRIES]; /* by how often they have been sent */
    uint32_t teardown_count;
    uint64_t next_teardowns_ns;
    struct ar_cm_table teardowns_by_id;
    struct ar_cm_table sessions;

    _Alignas(AR_CACHE_LINE) pthread_mutex_t ports_lock;
    struct ar_cm_table ports;
    bool has_missed_listener;  /* since the last claim, so a request may wait for the next */
    _Atomic bool has_new_port; /* and that has come */

    _Alignas(AR_CACHE_LINE) pthread_mutex_t mads_lock;
    struct ar_list mad_senders;
    _Atomic bool manager_has_work;
};

static inline uint64_t ar_proxy_key(const struct ar_proxy *proxy, const union ibv_gid *gid,
                                    uint64_t number)
{
    return ar_cm_key(proxy->hash_seed, gid, number);
}

/* The client whose QP this is, or NULL. */
static inline struct ar_proxy_client *ar_proxy_owner(const struct ar_proxy *proxy, uint32_t qpn)
{
    return proxy->by_index[ar_proxy_index_of(qpn)];
}

static inline uint32_t ar_proxy_index(const struct ar_proxy_client *client)
{
    return client->block / AR_DEVICE_BLOCKS;
}

static inline uint64_t ar_proxy_clients_within(uint64_t descriptors)
{
    const uint64_t kept = AR_PROXY_OWN_DESCRIPTORS + AR_PROXY_SPARE_DESCRIPTORS;

    return (ar_max(descriptors, kept) - kept) / AR_PROXY_CLIENT_DESCRIPTORS;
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

void ar_proxy_account_init(struct ar_proxy_account *account);
void ar_proxy_lock_both(struct ar_proxy *proxy);
void ar_proxy_unlock_both(struct ar_proxy *proxy);
void ar_proxy_wake_manager(struct ar_proxy *proxy);
/* With `data_lock`. */
void ar_proxy_transmit(struct ar_proxy *proxy, const struct ar_address *address,
                       const struct ar_frame *frames, size_t count);
/* With `cm_lock` alone. */
void ar_proxy_transmit_mad(struct ar_proxy *proxy, const struct ar_address *address,
                           const struct ar_frame *frame);
