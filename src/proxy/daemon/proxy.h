/*
 * The proxy's state, and the rules that it applies. Nothing here starts a thread or waits. One lock
 * guards it all: see daemon.h.
 */
#pragma once

#include <sys/socket.h>

#include "base/list.h"
#include "cm/protocol/bind_key.h"
#include "cm/protocol/table.h"
#include "link/roce/management.h"
#include "link/roce/udp.h"
#include "proxy/daemon/config.h"
#include "proxy/protocol.h"
#include "proxy/ring.h"

/* Of a client, as it sees them; or of the UDP port. */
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
    struct ar_survey survey;
};

/* Anything that has connected. It is a client once it has a block. */
struct ar_proxy_client {
    struct ar_list node;
    int socket;
    int bell;
    struct ucred credentials;
    uint64_t network; /* names its network namespace; 0 if the kernel does not say */
    uint32_t block;
    struct ar_proxy_device *device;
    struct ar_rings *rings;
    struct ar_ring outbound;
    struct ar_ring inbound;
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
    uint64_t secret; /* keeps clients from choosing keys that collide */
    int ring_node;   /* or -1 */
    /* The host, which tests replace. */
    int (*open_wire)(const struct ar_udp_config *config, struct ar_carrier **carrier);
    int (*survey)(const char *interface, struct ar_survey *survey);
    int (*find_source)(const union ibv_gid *destination, uint32_t scope, struct ar_gid *source);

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

    struct ar_list mads; /* for the connection manager */
    struct ar_list early_requests;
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
    uint64_t key = proxy->secret;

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

/* Processes of one user and one network namespace, which can reach each other without us. */
static inline bool ar_proxy_are_kin(const struct ar_proxy_client *a,
                                    const struct ar_proxy_client *b)
{
    return a->credentials.uid == b->credentials.uid && a->network == b->network;
}

/* clients.c */
void ar_proxy_init(struct ar_proxy *proxy, const struct ar_proxy_config *config);
/* Puts the reason in the reply, and returns `error`. */
AR_PRINTF(3, 4)
int ar_proxy_refuse(struct ar_proxy_reply *reply, int error, const char *format, ...);
/* Takes over the socket. NULL if there is no memory. */
struct ar_proxy_client *ar_proxy_client_create(int socket);
/* `fds` are for the client; the caller closes them. */
int ar_proxy_admit(struct ar_proxy *proxy, struct ar_proxy_client *client, const char *interface,
                   struct ar_proxy_reply *reply, int *fds);
/* Ends its connections, and frees it. */
void ar_proxy_client_destroy(struct ar_proxy *proxy, struct ar_proxy_client *client);

/* requests.c */
/* Answers any bytes at all. Returns the size of the reply: 0 if there is none, -1 to hang up. */
ssize_t ar_proxy_answer(struct ar_proxy *proxy, struct ar_proxy_client *client,
                        const struct ar_proxy_request *request, size_t size,
                        struct ar_proxy_reply *reply, int *fds);

/* devices.c */
int ar_proxy_device_survey(const struct ar_proxy *proxy, const char *name, struct ar_survey *survey,
                           struct ar_proxy_reply *reply);
int ar_proxy_device_open(struct ar_proxy *proxy, const char *name, struct ar_proxy_device **device,
                         struct ar_proxy_reply *reply);
void ar_proxy_device_release(struct ar_proxy *proxy, struct ar_proxy_device *device);
/* Looks at the host again, and has the clients do so. */
void ar_proxy_devices_refresh(struct ar_proxy *proxy);
/* The device's entry for one of the host's addresses, or NULL. */
const struct ar_gid *ar_proxy_device_find(const struct ar_proxy_device *device,
                                          const union ibv_gid *gid);
bool ar_proxy_device_has_interface(const struct ar_proxy_device *device, uint32_t ifindex);
/* Whether a client would receive at this address. */
bool ar_proxy_is_local(const struct ar_proxy *proxy, const union ibv_gid *gid);
/* What the UDP port has dropped by itself, by enum ar_udp_drop. */
extern _Atomic uint64_t ar_proxy_wire_drops[AR_UDP_UNSENT + 1];

/* connections.c */
int ar_proxy_connect(struct ar_proxy *proxy, struct ar_proxy_client *client,
                     const struct ar_proxy_request *request, struct ar_proxy_reply *reply);
void ar_proxy_disconnect(struct ar_proxy *proxy, struct ar_proxy_client *client, uint32_t qpn);
void ar_proxy_disconnect_finished(struct ar_proxy_client *client);
void ar_proxy_disconnect_all(struct ar_proxy_client *client);
/* The client whose QP is connected to this one, or NULL. */
struct ar_proxy_client *ar_proxy_peer_of(struct ar_proxy *proxy, const union ibv_gid *gid,
                                         uint32_t qpn);

/* ports.c */
int ar_proxy_port_claim(struct ar_proxy *proxy, struct ar_proxy_client *client, uint64_t position,
                        bool alone, struct ar_proxy_reply *reply);
void ar_proxy_port_release(struct ar_proxy *proxy, struct ar_proxy_client *client,
                           uint64_t position);
void ar_proxy_port_release_all(struct ar_proxy_client *client);
struct ar_proxy_client *ar_proxy_listener(struct ar_proxy *proxy,
                                          const struct ar_cm_address *address);

/* groups.c */
int ar_proxy_group_join(struct ar_proxy *proxy, struct ar_proxy_client *client,
                        const union ibv_gid *group, uint32_t ifindex, struct ar_proxy_reply *reply);
void ar_proxy_group_leave(struct ar_proxy *proxy, struct ar_proxy_client *client,
                          const union ibv_gid *group, uint32_t ifindex);
void ar_proxy_group_leave_all(struct ar_proxy *proxy, struct ar_proxy_client *client);
/* False if the group has no member on the interface. */
bool ar_proxy_group_deliver(struct ar_proxy *proxy, const struct ar_address *address,
                            const struct ar_frame *frame);

/* router.c */
/* Gives each client and the wire one turn. Returns how many packets there were. */
size_t ar_proxy_route(struct ar_proxy *proxy);
/* Gives the client one turn. True once its ring is read up to `end`, or as far as it can be. */
bool ar_proxy_drain(struct ar_proxy *proxy, struct ar_proxy_client *client, uint32_t end);
/* Deliveries are seen after ar_proxy_publish(). */
void ar_proxy_deliver(struct ar_proxy *proxy, struct ar_proxy_client *client,
                      const struct ar_address *address, const struct ar_frame *frame);
void ar_proxy_publish(struct ar_proxy *proxy);
void ar_proxy_transmit(struct ar_proxy *proxy, const struct ar_address *address,
                       const struct ar_frame *frames, size_t count);

/* manager.c */
/* `sender` is NULL for the wire. */
void ar_proxy_mad_queue(struct ar_proxy *proxy, struct ar_proxy_client *sender,
                        const struct ar_address *address, const uint8_t mad[AR_MAD_BYTES]);
/* Routes some of the queued MADs. Returns how many. */
size_t ar_proxy_manage(struct ar_proxy *proxy, uint64_t now_ns);
/* Delivers or rejects requests that had no listener. Returns when to call again, or AR_NEVER. */
uint64_t ar_proxy_retry_requests(struct ar_proxy *proxy, uint64_t now_ns);
/* Routes the client's queued MADs, and tells the peers of its connections that it has gone. */
void ar_proxy_sessions_end(struct ar_proxy *proxy, struct ar_proxy_client *client);
