#include "core/host/netif.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/ethernet.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include "base/compiler.h"
#include "base/sys.h"
#include "core/host/socket_name.h"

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

    if (!address->ifa_addr)
        return RANKS;
    memset(entry, 0, sizeof(*entry));
    entry->gid = loopback_gid;
    entry->leads_out =
        !loopback && (address->ifa_flags & (IFF_NOARP | IFF_POINTOPOINT)) != IFF_NOARP;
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
        /* A full table still has a slot for each of the two loopback addresses. */
        const uint32_t room = AR_GID_SLOTS - (only ? 0 : ar_min(RANK_LOOPBACK - rank, 2));

        for (const struct ifaddrs *at = addresses; at && count < room; at = at->ifa_next) {
            if (!(at->ifa_flags & IFF_UP) || describe_address(at, only, &found[count]) != rank)
                continue;
            found[count].ifindex = if_nametoindex(found[count].interface);
            count += found[count].ifindex != 0;
        }
    }
    /* Even with every interface down, the processes of one host can talk. */
    if (!count && !only)
        found[count++] = (struct ar_gid){.gid = loopback_gid, .ifindex = 1, .interface = "lo"};
    return count;
}

/* They make no GID, but are still this host's. */
static void add_addresses_that_are_off(const struct ifaddrs *addresses, struct ar_netifs *netifs)
{
    struct ar_gid *next = netifs->gids + netifs->count;

    for (const struct ifaddrs *at = addresses; at && next < netifs->gids + AR_GID_SLOTS;
         at = at->ifa_next)
        if (!(at->ifa_flags & IFF_UP) && describe_address(at, NULL, next) != RANKS)
            next += (next->ifindex = if_nametoindex(next->interface)) != 0;
    netifs->off_count = (uint32_t)(next - netifs->gids) - netifs->count;
}

/* The largest whose packets, with the longest headers over IPv6, fit a link's MTU. */
static enum ibv_mtu fitting_mtu(int link_bytes)
{
    enum {
        MOST_HEADER_BYTES = 88
    };
    enum ibv_mtu mtu = IBV_MTU_4096;

    while (mtu > IBV_MTU_256 && ar_mtu_bytes(mtu) + MOST_HEADER_BYTES > (uint32_t)link_bytes)
        mtu--;
    return mtu;
}

static void fit_interface(int fd, struct ar_gid *entry, uint32_t *mtu)
{
    struct ifreq request = {0};

    memcpy(request.ifr_name, entry->interface, IF_NAMESIZE);
    if (syscall(SYS_ioctl, fd, SIOCGIFMTU, &request))
        return;
    entry->mtu = fitting_mtu(request.ifr_mtu);
    *mtu = ar_min(*mtu, entry->mtu);
}

int ar_netifs_read(const char *interface, struct ar_netifs *netifs)
{
    struct ifaddrs *addresses = NULL;
    const int error = getifaddrs(&addresses) ? errno : 0;
    const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    *netifs = (struct ar_netifs){.mtu = IBV_MTU_4096, .is_down = interface != NULL};
    netifs->count = list_addresses(addresses, interface, netifs->gids);
    if (!interface)
        add_addresses_that_are_off(addresses, netifs);
    for (uint32_t i = 0; fd >= 0 && i < netifs->count; i++)
        fit_interface(fd, &netifs->gids[i], &netifs->mtu);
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

static int read_option(int fd, int level, int name, int otherwise)
{
    socklen_t size = sizeof(int);
    int value;

    return syscall(SYS_getsockopt, fd, level, name, &value, &size) ? otherwise : value;
}

/* Connecting a datagram socket makes the kernel pick a route and a source. */
int ar_netifs_find_route(const struct ar_address *address, struct ar_ip_route *route)
{
    const bool is_ipv4 = ar_gid_is_ipv4(&address->dgid);
    const int level = is_ipv4 ? SOL_IP : SOL_IPV6;
    const union ar_socket_name to =
        ar_socket_name_of(&address->dgid, is_ipv4, AR_ROCE_PORT, address->ifindex);
    union ar_socket_name from = ar_socket_name_of(&address->sgid, is_ipv4, 0, address->ifindex);
    socklen_t length = sizeof(from);
    const int fd = (int)syscall(SYS_socket, to.v6.sin6_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return errno;
    ar_netifs_pin(fd, address);

    const bool failed = syscall(SYS_bind, fd, &from, length) || ar_sys_connect(fd, &to, length) ||
                        syscall(SYS_getsockname, fd, &from, &length);
    const int error = failed ? errno : 0;
    *route = (struct ar_ip_route){
        .source = ar_socket_name_gid(&from),
        .scope = is_ipv4 ? 0 : from.v6.sin6_scope_id,
        .mtu = fitting_mtu(read_option(fd, level, is_ipv4 ? IP_MTU : IPV6_MTU, ETH_DATA_LEN)),
        .hop_limit =
            read_option(fd, level, is_ipv4 ? IP_TTL : IPV6_UNICAST_HOPS, AR_USUAL_HOP_LIMIT),
    };
    ar_sys_close(fd);
    return error;
}

void ar_netifs_pin(int fd, const struct ar_address *address)
{
    const bool is_ipv4 = ar_gid_is_ipv4(&address->dgid);
    const uint32_t ifindex = htonl(address->ifindex);

    if (address->is_pinned)
        syscall(SYS_setsockopt, fd, is_ipv4 ? SOL_IP : SOL_IPV6,
                is_ipv4 ? IP_UNICAST_IF : IPV6_UNICAST_IF, &ifindex, sizeof(ifindex));
}
