/* The GIDs, MTU and state that a port gets from the host's network interfaces. */
#pragma once

#include "core/host/address.h"

struct ar_netifs {
    uint32_t count;
    uint32_t off_count; /* after those come the addresses of interfaces that are switched off */
    uint32_t mtu;       /* enum ibv_mtu: the largest whose packets fit every interface */
    uint32_t is_down;
    struct ar_gid gids[AR_GID_SLOTS]; /* first those most likely to reach other hosts */
};

/* Of one interface, or of all if NULL. On failure it still describes a host with no addresses. */
int ar_netifs_read(const char *interface, struct ar_netifs *netifs);

/* A socket that is readable when the interfaces have changed, or -1 and errno. */
int ar_netifs_watch(void);
void ar_netifs_acknowledge(int watch);

struct ar_ip_route {
    union ibv_gid source;
    uint32_t scope; /* of the source */
    uint32_t mtu;   /* enum ibv_mtu */
    uint32_t hop_limit;
};

/* How the host would send to `address`, whose sgid is zero to let it choose. Sends nothing. */
int ar_netifs_find_route(const struct ar_address *address, struct ar_ip_route *route);
/* Makes a socket send by the address's interface, if the address is pinned. */
void ar_netifs_pin(int fd, const struct ar_address *address);
