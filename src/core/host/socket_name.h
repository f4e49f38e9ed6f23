/* GIDs as the addresses of IP sockets. */
#pragma once

#include <netinet/in.h>

#include "core/host/address.h"

union ar_socket_name {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* The caller names the family, since a GID of zeros is the wildcard of either. */
static inline union ar_socket_name ar_socket_name_of(const union ibv_gid *gid, bool is_ipv4,
                                                     uint16_t port, uint32_t scope)
{
    union ar_socket_name name = {.v6 = {.sin6_family = is_ipv4 ? AF_INET : AF_INET6,
                                        .sin6_port = htons(port),
                                        .sin6_scope_id = scope}};

    if (is_ipv4)
        memcpy(&name.v4.sin_addr, gid->raw + 12, sizeof(name.v4.sin_addr));
    else
        memcpy(&name.v6.sin6_addr, gid, sizeof(*gid));
    return name;
}

static inline union ibv_gid ar_socket_name_gid(const union ar_socket_name *name)
{
    union ibv_gid gid = {.raw = {[10] = 0xff, 0xff}};

    if (name->any.sa_family == AF_INET)
        memcpy(gid.raw + 12, &name->v4.sin_addr, sizeof(name->v4.sin_addr));
    else
        memcpy(&gid, &name->v6.sin6_addr, sizeof(gid));
    return gid;
}
