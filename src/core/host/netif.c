#include "core/host/netif.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include "base/compiler.h"
#include "base/sys.h"

/* New GIDs take free slots in this order, so index 0 is the one most likely to reach others. */
enum gid_rank {
    RANK_IPV4,
    RANK_IPV6,
    RANK_LINK_LOCAL,
    RANK_LOOPBACK_IPV4,
    RANK_LOOPBACK,
    RANKS
};

static const union ibv_gid loopback_gid = {.raw = {[10] = 0xff, 0xff, 127, 0, 0, 1}};

/* The rank of an interface's address, or RANKS if it makes no GID. */
static enum gid_rank describe_address(const struct ifaddrs *address, const char *only,
                                      struct ar_gid *entry)
{
    const bool loopback = address->ifa_flags & IFF_LOOPBACK;

    if (!address->ifa_addr || !(address->ifa_flags & IFF_UP))
        return RANKS;
    memset(entry, 0, sizeof(*entry));
    entry->gid = loopback_gid;
    /* An IPv4 address may carry a label, as in "eth0:1". */
    memcpy(entry->interface, address->ifa_name,
           ar_min(strcspn(address->ifa_name, ":"), IF_NAMESIZE - 1));
    if (only && strcmp(entry->interface, only) != 0)
        return RANKS;
    if (address->ifa_addr->sa_family == AF_INET) {
        memcpy(&entry->gid.raw[12], &((const struct sockaddr_in *)address->ifa_addr)->sin_addr, 4);
        return loopback ? RANK_LOOPBACK_IPV4 : RANK_IPV4;
    }
    if (address->ifa_addr->sa_family != AF_INET6)
        return RANKS;
    const struct in6_addr *ipv6 = &((const struct sockaddr_in6 *)address->ifa_addr)->sin6_addr;
    memcpy(entry->gid.raw, ipv6, sizeof(*ipv6));
    if (loopback)
        return RANK_LOOPBACK;
    return IN6_IS_ADDR_LINKLOCAL(ipv6) ? RANK_LINK_LOCAL : RANK_IPV6;
}

static uint32_t list_addresses(const struct ifaddrs *addresses, const char *only,
                               struct ar_gid *found)
{
    uint32_t count = 0;

    for (enum gid_rank rank = 0; rank < RANKS; rank++) {
        for (const struct ifaddrs *at = addresses; at && count < AR_GID_SLOTS; at = at->ifa_next) {
            if (describe_address(at, only, &found[count]) != rank)
                continue;
            found[count].ifindex = if_nametoindex(found[count].interface);
            count += found[count].ifindex != 0;
        }
    }
    /* Even with every interface down, the processes of one host can talk. */
    if (!count && !only)
        found[count++] = (struct ar_gid){loopback_gid, 1, "lo"};
    return count;
}

/* Lowers the MTU until a packet, with the longest headers over IPv6, fits the interface. */
static void fit_interface(int fd, const char *name, uint32_t *mtu)
{
    enum {
        MOST_HEADER_BYTES = 88
    };
    struct ifreq request = {0};

    memcpy(request.ifr_name, name, strnlen(name, IF_NAMESIZE - 1));
    if (syscall(SYS_ioctl, fd, SIOCGIFMTU, &request))
        return;
    while (*mtu > IBV_MTU_256 && ar_mtu_bytes(*mtu) + MOST_HEADER_BYTES > (uint32_t)request.ifr_mtu)
        (*mtu)--;
}

int ar_netifs_read(const char *interface, struct ar_netifs *netifs)
{
    struct ifaddrs *addresses = NULL;
    const int error = getifaddrs(&addresses) ? errno : 0;
    const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    *netifs = (struct ar_netifs){.mtu = IBV_MTU_4096, .is_down = interface != NULL};
    netifs->count = list_addresses(addresses, interface, netifs->gids);
    for (uint32_t i = 0; fd >= 0 && i < netifs->count; i++)
        fit_interface(fd, netifs->gids[i].interface, &netifs->mtu);
    ar_sys_close(fd);
    for (const struct ifaddrs *at = addresses; at && interface; at = at->ifa_next)
        if (at->ifa_flags & IFF_RUNNING && strcmp(at->ifa_name, interface) == 0)
            netifs->is_down = false;
    freeifaddrs(addresses);
    return error;
}

int ar_netifs_watch(void)
{
    const struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
                                       .nl_groups =
                                           RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
    const int fd =
        ar_own_fd(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));

    if (fd < 0 || bind(fd, (const struct sockaddr *)&groups, sizeof(groups)) == 0)
        return fd;
    ar_sys_close(fd);
    return -1;
}

void ar_netifs_acknowledge(int watch)
{
    char message[4096];

    while (ar_sys_read(watch, message, sizeof(message)) > 0)
        continue;
}

/* Connecting a datagram socket makes the kernel pick a route and a source. */
int ar_netifs_find_source(const union ibv_gid *destination, uint32_t scope, struct ar_gid *source)
{
    enum {
        ROCE_UDP_PORT = 4791
    };
    const bool is_ipv4 = ar_gid_is_ipv4(destination);
    union {
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } name = {.v6 = {.sin6_family = is_ipv4 ? AF_INET : AF_INET6,
                     .sin6_port = htons(ROCE_UDP_PORT),
                     .sin6_scope_id = scope}};
    void *address = is_ipv4 ? (void *)&name.v4.sin_addr : &name.v6.sin6_addr;
    const size_t start = is_ipv4 ? 12 : 0;
    socklen_t length = sizeof(name);

    memcpy(address, destination->raw + start, sizeof(*destination) - start);

    const int fd = (int)syscall(SYS_socket, name.v6.sin6_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const bool failed = fd < 0 || ar_sys_connect(fd, &name, length) != 0 ||
                        syscall(SYS_getsockname, fd, &name, &length) != 0;

    ar_sys_close(fd);
    *source = (struct ar_gid){.gid = *destination, .ifindex = is_ipv4 ? 0 : name.v6.sin6_scope_id};
    memcpy(source->gid.raw + start, address, sizeof(*destination) - start);
    return failed ? errno : 0;
}
