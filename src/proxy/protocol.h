/*
 * What a client and the proxy say to each other. Requests and replies are single messages on a
 * Unix packet socket. Packets travel in two rings, in shared memory that the proxy makes. So do
 * notices, which are for all that a client must say without waiting.
 */
#pragma once

#include "core/host/netif.h"

enum {
    AR_PROXY_REASON_BYTES = 200,
    /* Each client has an index: the upper bits of its QP numbers. */
    AR_PROXY_INDEXES = AR_BLOCK_COUNT / AR_DEVICE_BLOCKS,
    AR_PROXY_WIRE_INDEX = 0, /* no client has it, so it stands for all other hosts */
};

static inline uint32_t ar_proxy_index_of(uint32_t qpn)
{
    return qpn / AR_NUMBER_SLOTS % AR_PROXY_INDEXES;
}

/* Each comment starts with the fields of the request that it uses. */
enum ar_proxy_verb {
    AR_PROXY_READ_NETIFS,  /* interface; lists the host's addresses, before OPEN */
    AR_PROXY_OPEN,         /* interface, port; admits a client, and returns its rings and bell */
    AR_PROXY_STATUS,       /* returns a file of JSON */
    AR_PROXY_STOP,         /* the reply is followed by a hang-up once the proxy has ended */
    AR_PROXY_JOIN,         /* gid, ifindex; this and the rest are for clients only */
    AR_PROXY_LEAVE,        /* gid, ifindex */
    AR_PROXY_FIND_ROUTE,   /* gid, source, ifindex, is_pinned */
    AR_PROXY_CLAIM_PORT,   /* bind_key, alone */
    AR_PROXY_RELEASE_PORT, /* bind_key */
    AR_PROXY_VERBS,
};

struct ar_proxy_request {
    uint32_t version;
    uint32_t verb;
    uint32_t ifindex;
    uint16_t port;
    uint8_t alone;
    uint8_t is_pinned;
    uint64_t bind_key;
    union ibv_gid gid;
    union ibv_gid source;
    char interface[IF_NAMESIZE]; /* empty for the proxy's own choice */
};

struct ar_proxy_reply {
    uint32_t version;
    int32_t error;
    char reason[AR_PROXY_REASON_BYTES]; /* empty if the error needs no explanation */
    uint32_t block;
    uint32_t ring_bytes;
    uint32_t max_qps;
    struct ar_ip_route route;
    struct ar_netifs netifs; /* sent only in reply to READ_NETIFS */
};

/* The descriptors that come with a reply. */
enum {
    AR_PROXY_FD_FILE,
    AR_PROXY_FD_BELL, /* a datagram socket, on which each side wakes the other */
};

/* What a record in a ring holds. Each comment starts with the fields of the notice that it uses. */
enum ar_proxy_record_kind {
    AR_PROXY_PACKET,
    AR_PROXY_CONNECT,    /* qpn, remote_qpn, and the record's dgid */
    AR_PROXY_DISCONNECT, /* qpn */
    /*
     * index, stamp. An echo follows the asker's packets to another client, which returns it behind
     * its replies. The proxy puts the sender's index in place of the receiver's. It returns an echo
     * itself if no client has that index.
     */
    AR_PROXY_ECHO,
    AR_PROXY_ECHO_REPLY, /* also has_lost */
};

struct ar_proxy_notice {
    uint32_t qpn;
    uint32_t remote_qpn;
    uint32_t index;
    uint32_t has_lost; /* since the last reply, a packet between the two has found no room */
    uint64_t stamp;    /* the asker's own */
};
