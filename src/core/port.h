/* The device's one port: its GID table, which follows the host's addresses, and destinations. */
#pragma once

#include <infiniband/verbs.h>
#include <net/if.h>
#include <stdbool.h>

#include "core/limits.h"

struct ar_gid {
    union ibv_gid gid;
    uint32_t ifindex;
    char interface[IF_NAMESIZE];
};

/* A checked ibv_ah_attr. An address given without GIDs has this host's first GID as both. */
struct ar_address {
    union ibv_gid sgid;
    union ibv_gid dgid;
    uint32_t flow_label;
    uint32_t ifindex; /* of sgid */
    uint8_t traffic_class;
    uint8_t hop_limit;
    uint8_t sl;
    uint8_t link; /* enum ar_link_id */
    bool is_global;
};

/* Set by a fault: the port is down, and passes nothing even within this host. */
extern _Atomic bool ar_port_unplugged;

/* These work without an open device. ar_port_gid() is false for an empty slot. */
bool ar_port_gid(uint32_t index, struct ar_gid *entry);
int ar_port_find_gid(const union ibv_gid *gid); /* its index, or -1 */
bool ar_port_is_this_host(const union ibv_gid *gid);
bool ar_port_is_infiniband(void);
void ar_port_describe(struct ibv_port_attr *attr);

/* Checks `attr` and picks the link. Returns 0 or an explained errno value. */
int ar_address_resolve(const struct ibv_ah_attr *attr, struct ar_address *address);

/* Follows address changes from now on, and raises events for them. */
int ar_port_start(void);

/* Looks at the host again, and raises events for what has changed. */
void ar_port_refresh(void);

static inline bool ar_gid_is_ipv4(const union ibv_gid *gid)
{
    static const uint8_t prefix[12] = {[10] = 0xff, [11] = 0xff};

    return memcmp(gid->raw, prefix, sizeof(prefix)) == 0;
}

static inline bool ar_gid_is_multicast(const union ibv_gid *gid)
{
    return gid->raw[0] == 0xff || (ar_gid_is_ipv4(gid) && gid->raw[12] >> 4 == 0xe);
}

static inline bool ar_gid_equal(const union ibv_gid *a, const union ibv_gid *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

static inline uint32_t ar_mtu_bytes(enum ibv_mtu mtu)
{
    return 128U << mtu;
}

/* `bytes` is a power of two. */
static inline enum ibv_mtu ar_mtu_of(uint32_t bytes)
{
    return (enum ibv_mtu)__builtin_ctz(bytes / 128);
}

/* For messages: ar_gid_text(&gid).text lasts to the end of the statement. */
struct ar_gid_text {
    char text[46];
};
struct ar_gid_text ar_gid_text(const union ibv_gid *gid);
