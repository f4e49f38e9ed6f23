/* The GIDs, MTU and state that a port gets from the host's network interfaces. */
#pragma once

#include "core/host/address.h"

struct ar_netifs {
    uint32_t count;
    uint32_t mtu; /* enum ibv_mtu: the largest whose packets fit every interface */
    uint32_t is_down;
    struct ar_gid gids[AR_GID_SLOTS]; /* first those most likely to reach other hosts */
};

/* Of one interface, or of all if NULL. On failure it still describes a host with no addresses. */
int ar_netifs_read(const char *interface, struct ar_netifs *netifs);

/* A socket that is readable when the interfaces have changed, or -1 and errno. */
int ar_netifs_watch(void);
void ar_netifs_acknowledge(int watch);

/* The address, and its scope, from which the host would send to `destination`. Sends nothing. */
int ar_netifs_find_source(const union ibv_gid *destination, uint32_t scope, struct ar_gid *source);
