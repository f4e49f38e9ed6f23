#include "core/port.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "base/fork.h"
#include "base/options.h"
#include "base/sys.h"
#include "core/counters.h"
#include "core/events.h"
#include "core/link.h"
#include "core/progress.h"

/* New GIDs take free slots in this order, so index 0 is the one most likely to reach others. */
enum gid_rank {
    RANK_IPV4,
    RANK_IPV6,
    RANK_LINK_LOCAL,
    RANK_LOOPBACK_IPV4,
    RANK_LOOPBACK,
    RANKS
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ar_gid table[AR_GID_SLOTS]; /* a slot is empty while its ifindex is 0 */
static bool loaded;
static enum ibv_mtu active_mtu;
static bool is_down;
static struct ar_watch address_watch = {.fd = -1};

static const union ibv_gid loopback_gid = {.raw = {[10] = 0xff, 0xff, 127, 0, 0, 1}};

bool ar_port_is_infiniband(void)
{
    return ar_options()->link_layer == AR_LINK_LAYER_IB;
}

struct ar_gid_text ar_gid_text(const union ibv_gid *gid)
{
    struct ar_gid_text result;

    inet_ntop(AF_INET6, gid->raw, result.text, sizeof(result.text));
    return result;
}

/* The one interface that --net names, or NULL. */
static const char *chosen_interface(void)
{
    const char *name = ar_options()->net;

    return name && strcmp(name, AR_ALL_INTERFACES) != 0 ? name : NULL;
}

/* The rank of an interface's address, or RANKS if it makes no GID. */
static enum gid_rank describe_address(const struct ifaddrs *address, struct ar_gid *entry)
{
    const bool loopback = address->ifa_flags & IFF_LOOPBACK;

    if (!address->ifa_addr || !(address->ifa_flags & IFF_UP))
        return RANKS;
    memset(entry, 0, sizeof(*entry));
    entry->gid = loopback_gid;
    /* An IPv4 address may carry a label, as in "eth0:1". */
    memcpy(entry->interface, address->ifa_name,
           ar_min(strcspn(address->ifa_name, ":"), IF_NAMESIZE - 1));
    if (chosen_interface() && strcmp(entry->interface, chosen_interface()) != 0)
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

static uint32_t list_addresses(const struct ifaddrs *addresses, struct ar_gid *found)
{
    uint32_t count = 0;

    for (enum gid_rank rank = 0; rank < RANKS; rank++) {
        for (const struct ifaddrs *at = addresses; at && count < AR_GID_SLOTS; at = at->ifa_next) {
            if (describe_address(at, &found[count]) != rank)
                continue;
            found[count].ifindex = if_nametoindex(found[count].interface);
            count += found[count].ifindex != 0;
        }
    }
    /* Even with every interface down, the processes of one host can talk. */
    if (!count && !chosen_interface())
        found[count++] = (struct ar_gid){loopback_gid, 1, "lo"};
    return count;
}

static struct ar_gid *find_entry(struct ar_gid *entries, uint32_t count, const struct ar_gid *entry)
{
    for (uint32_t i = 0; i < count; i++)
        if (entries[i].ifindex == entry->ifindex && ar_gid_equal(&entries[i].gid, &entry->gid))
            return &entries[i];
    return NULL;
}

/* Lowers the MTU until a packet, with the longest headers over IPv6, fits the interface. */
static void fit_interface(int fd, const char *name)
{
    enum {
        MOST_HEADER_BYTES = 88
    };
    struct ifreq request = {0};

    memcpy(request.ifr_name, name, strnlen(name, IF_NAMESIZE - 1));
    if (syscall(SYS_ioctl, fd, SIOCGIFMTU, &request))
        return;
    while (active_mtu > IBV_MTU_256 &&
           ar_mtu_bytes(active_mtu) + MOST_HEADER_BYTES > (uint32_t)request.ifr_mtu)
        active_mtu--;
}

static void follow_interfaces(const struct ifaddrs *addresses, const struct ar_gid *found,
                              uint32_t count)
{
    const int fd = ar_options()->net ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;

    active_mtu = IBV_MTU_4096;
    for (uint32_t i = 0; fd >= 0 && i < count; i++)
        fit_interface(fd, found[i].interface);
    ar_sys_close(fd);

    is_down = chosen_interface();
    for (const struct ifaddrs *at = addresses; at && is_down; at = at->ifa_next)
        is_down = !(at->ifa_flags & IFF_RUNNING) || strcmp(at->ifa_name, chosen_interface()) != 0;
}

/* A GID keeps its index for as long as it exists. Returns whether the table changed. */
static bool reload_table(void)
{
    static const struct ar_gid empty;
    struct ar_gid found[AR_GID_SLOTS];
    struct ifaddrs *addresses = NULL;
    bool changed = false;

    if (getifaddrs(&addresses) && loaded)
        return false;
    const uint32_t count = list_addresses(addresses, found);
    follow_interfaces(addresses, found, count);
    freeifaddrs(addresses);
    loaded = true;

    for (struct ar_gid *entry = table; entry < table + AR_GID_SLOTS; entry++) {
        if (entry->ifindex && !find_entry(found, count, entry)) {
            *entry = empty;
            changed = true;
        }
    }
    for (const struct ar_gid *entry = found; entry < found + count; entry++) {
        if (!find_entry(table, AR_GID_SLOTS, entry)) {
            *find_entry(table, AR_GID_SLOTS, &empty) = *entry;
            changed = true;
        }
    }
    return changed;
}

/* The child may well move to another network namespace before it looks again. */
static void forget_port(void)
{
    ar_sys_close(address_watch.fd);
    address_watch.fd = -1;
    memset(table, 0, sizeof(table));
    loaded = false;
}

static void lock_table(void)
{
    static struct ar_fork_hook hook = {.rank = AR_FORK_LEAF, .lock = &lock, .child = forget_port};

    ar_fork_register(&hook);
    pthread_mutex_lock(&lock);
    if (!loaded)
        reload_table();
}

static void refresh(void)
{
    lock_table();
    const bool was_down = is_down;
    const bool changed = reload_table();
    const bool now_down = is_down;
    pthread_mutex_unlock(&lock);
    if (now_down != was_down)
        ar_raise_port_event(now_down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
    if (changed)
        ar_raise_port_event(IBV_EVENT_GID_CHANGE);
}

static void addresses_changed(struct ar_watch *watch, uint32_t events)
{
    char message[4096];

    (void)events;
    while (ar_sys_read(watch->fd, message, sizeof(message)) > 0)
        continue;
    refresh();
}

/* Where netlink is forbidden, the table simply stays as it is. */
int ar_port_start(void)
{
    const struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
                                       .nl_groups =
                                           RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};

    if (address_watch.fd >= 0)
        return 0;
    if (chosen_interface() && !if_nametoindex(chosen_interface()))
        return ar_refuse(ENODEV, "--net names the interface '%s', which does not exist",
                         chosen_interface());
    address_watch.ready = addresses_changed;
    address_watch.fd =
        ar_keep_fd(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
    if (address_watch.fd < 0 && (errno == EMFILE || errno == ENFILE))
        return errno;
    if (address_watch.fd >= 0 &&
        bind(address_watch.fd, (const struct sockaddr *)&groups, sizeof(groups)) == 0)
        ar_progress_watch(&address_watch, EPOLLIN);
    refresh();
    return 0;
}

bool ar_port_gid(uint32_t index, struct ar_gid *entry)
{
    if (index >= AR_GID_SLOTS)
        return false;
    lock_table();
    *entry = table[index];
    pthread_mutex_unlock(&lock);
    return entry->ifindex != 0;
}

int ar_port_find_gid(const union ibv_gid *gid)
{
    int index = 0;

    lock_table();
    while (index < AR_GID_SLOTS && !(table[index].ifindex && ar_gid_equal(&table[index].gid, gid)))
        index++;
    pthread_mutex_unlock(&lock);
    return index < AR_GID_SLOTS ? index : -1;
}

bool ar_port_is_this_host(const union ibv_gid *gid)
{
    return (ar_gid_is_ipv4(gid) && gid->raw[12] == 127) || ar_port_find_gid(gid) >= 0;
}

void ar_port_describe(struct ibv_port_attr *attr)
{
    enum {
        WIDTH_4X = 2,
        SPEED_25_GBPS = 32,
        LINK_DISABLED = 3,
        LINK_UP = 5
    };
    const bool infiniband = ar_port_is_infiniband();

    lock_table();
    const enum ibv_mtu mtu = active_mtu;
    const bool down = is_down;
    pthread_mutex_unlock(&lock);

    *attr = (struct ibv_port_attr){
        .state = down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = mtu,
        .gid_tbl_len = AR_GID_SLOTS,
        .port_cap_flags = IBV_PORT_CM_SUP | (infiniband ? 0 : IBV_PORT_IP_BASED_GIDS),
        .max_msg_sz = ar_limits.message_bytes,
        .qkey_viol_cntr = (uint32_t)ar_counter_read(AR_COUNT_QKEY_VIOLATIONS),
        .pkey_tbl_len = 1,
        .lid = infiniband ? AR_LID : 0,
        .sm_lid = infiniband ? AR_LID : 0,
        .max_vl_num = 1,
        .active_width = WIDTH_4X,
        .active_speed = SPEED_25_GBPS,
        .phys_state = down ? LINK_DISABLED : LINK_UP,
        .link_layer = infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
    };
}

static int pick_link(struct ar_address *address)
{
    const struct ar_link *network = ar_links[AR_LINK_ROCE];
    const bool multicast = ar_gid_is_multicast(&address->dgid);
    const bool local = multicast || ar_port_is_this_host(&address->dgid);

    if (!network && !local)
        return ar_refuse(ENETUNREACH, "GID %s is not on this host, and `anyrdma run` lacks --net",
                         ar_gid_text(&address->dgid).text);

    const bool one_family = ar_gid_is_ipv4(&address->sgid) == ar_gid_is_ipv4(&address->dgid);
    /* A group that IP cannot carry from this source still has its members on this host. */
    const bool by_packets = multicast ? one_family && memcmp(&address->sgid, &in6addr_loopback,
                                                             sizeof(in6addr_loopback)) != 0
                                      : !local || (network && network->takes_local_traffic);
    address->link = network && by_packets ? AR_LINK_ROCE : AR_LINK_LOCAL;
    if (address->link == AR_LINK_ROCE && !one_family)
        return ar_refuse(EINVAL, "GID %s cannot be reached from GID %s: only one of them is IPv4",
                         ar_gid_text(&address->dgid).text, ar_gid_text(&address->sgid).text);
    return 0;
}

int ar_address_resolve(const struct ibv_ah_attr *attr, struct ar_address *address)
{
    static const union ibv_gid no_gid;
    uint32_t index = attr->is_global ? attr->grh.sgid_index : 0;
    struct ar_gid source;

    if (attr->port_num != AR_PORT)
        return ar_refuse(EINVAL, "an address names port %u, but there is only port 1",
                         attr->port_num);
    while (!ar_port_gid(index, &source))
        if (attr->is_global || ++index == AR_GID_SLOTS)
            return ar_refuse(EINVAL, "an address names sgid_index %u, which holds no GID", index);

    *address = (struct ar_address){
        .sgid = source.gid,
        .dgid = source.gid,
        .ifindex = source.ifindex,
        .hop_limit = 64,
        .sl = attr->sl & 0xf,
        .is_global = attr->is_global,
    };
    if (attr->is_global) {
        if (!ar_gid_equal(&attr->grh.dgid, &no_gid))
            address->dgid = attr->grh.dgid;
        address->flow_label = attr->grh.flow_label & 0xfffff;
        address->traffic_class = attr->grh.traffic_class;
        address->hop_limit = attr->grh.hop_limit;
    }
    return pick_link(address);
}
