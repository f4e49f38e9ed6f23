#include "cluster/network.h"

#include <errno.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/veth.h>
#include <netlink/route/neighbour.h>
#include <sched.h>
#include <stdlib.h>

#include "base/sys.h"
#include "cli/cli.h"
#include "cluster/shared_files.h"

#define CARRIER_PATIENCE_NS (30 * AR_SECOND)

enum {
    MTU_BYTES = 9000, /* room for RoCE's largest */
    LOOPBACK_IFINDEX = 1,
    FIRST_IFINDEX = 2, /* of the bridges, and of a host's interfaces */
};

static void check(int result, const char *action)
{
    if (result < 0)
        ar_cli_fail(EXIT_FAILURE, "the cluster cannot %s: %s%s", action, nl_geterror(result),
                    result == -NLE_OPNOTSUPP ? "; the kernel needs the modules bridge and veth"
                                             : "");
}

/* A host's own root may have removed its interface, and with that the whole cable. */
static void check_unless_gone(int result, const char *action)
{
    if (result != -NLE_NODEV && result != -NLE_OBJ_NOTFOUND)
        check(result, action);
}

static void *need(void *object)
{
    if (!object)
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    return object;
}

static struct nl_sock *open_socket(void)
{
    struct nl_sock *socket = need(nl_socket_alloc());

    if (nl_connect(socket, NETLINK_ROUTE) < 0)
        ar_cluster_refuse("open a netlink socket");
    return socket;
}

static struct nl_sock *open_socket_of_host(const struct ar_network *network, int host_fd)
{
    struct nl_sock *socket = setns(host_fd, CLONE_NEWNET) ? NULL : open_socket();

    if (!socket || setns(network->namespace_fd, CLONE_NEWNET))
        ar_cluster_refuse("enter a host's network");
    return socket;
}

static void set_up(struct nl_sock *socket, int ifindex, bool is_up)
{
    struct rtnl_link *link = need(rtnl_link_alloc());

    rtnl_link_set_ifindex(link, ifindex);
    (is_up ? rtnl_link_set_flags : rtnl_link_unset_flags)(link, IFF_UP);
    check_unless_gone(rtnl_link_add(socket, link, 0), "switch an interface");
    rtnl_link_put(link);
}

static void describe_link(struct rtnl_link *link, int ifindex, const char *stem, uint32_t number)
{
    char name[IF_NAMESIZE];

    snprintf(name, sizeof(name), "%s%u", stem, number);
    rtnl_link_set_name(link, name);
    rtnl_link_set_ifindex(link, ifindex);
    rtnl_link_set_mtu(link, MTU_BYTES);
}

void ar_network_create(struct ar_network *network)
{
    network->socket = open_socket();
    ar_cluster_write_file("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
    for (uint32_t rail = 0; rail < network->plan->rail_count; rail++) {
        struct rtnl_link *bridge = need(rtnl_link_alloc());

        check(rtnl_link_set_type(bridge, "bridge"), "make a bridge");
        describe_link(bridge, FIRST_IFINDEX + (int)rail, "rail", rail);
        rtnl_link_set_flags(bridge, IFF_UP);
        check(rtnl_link_add(network->socket, bridge, NLM_F_CREATE | NLM_F_EXCL), "make a bridge");
        rtnl_link_put(bridge);
    }
}

static struct nl_addr *mac_of(uint16_t lid)
{
    const union ibv_gid gid = ar_cluster_address(lid);
    uint8_t mac[6] = {2};

    memcpy(mac + 2, gid.raw + 12, 4);
    return need(nl_addr_build(AF_LLC, mac, sizeof(mac)));
}

static struct nl_addr *ip_of(union ibv_gid gid)
{
    return need(ar_gid_is_ipv4(&gid) ? nl_addr_build(AF_INET, gid.raw + 12, 4)
                                     : nl_addr_build(AF_INET6, gid.raw, sizeof(gid)));
}

static void add_cable(const struct ar_network *network, uint16_t lid, int host_fd)
{
    const uint32_t rail = ar_lid_rail(lid);
    struct rtnl_link *link = need(rtnl_link_veth_alloc());
    struct rtnl_link *peer = rtnl_link_veth_get_peer(link);
    struct nl_addr *mac = mac_of(lid);

    describe_link(link, ar_network_ifindex(lid), "port", lid);
    rtnl_link_set_master(link, FIRST_IFINDEX + (int)rail);
    describe_link(peer, FIRST_IFINDEX + (int)rail, "eth", rail);
    rtnl_link_set_addr(peer, mac);
    rtnl_link_set_ns_fd(peer, host_fd);
    check(rtnl_link_add(network->socket, link, NLM_F_CREATE | NLM_F_EXCL), "make a veth pair");
    nl_addr_put(mac);
    rtnl_link_put(peer);
    rtnl_link_put(link);
}

static int add_address(struct nl_sock *socket, int ifindex, union ibv_gid gid, int prefix_length)
{
    struct rtnl_addr *address = need(rtnl_addr_alloc());
    struct nl_addr *ip = ip_of(gid);

    nl_addr_set_prefixlen(ip, prefix_length);
    rtnl_addr_set_ifindex(address, ifindex);
    rtnl_addr_set_local(address, ip);
    rtnl_addr_set_flags(address, IFA_F_NODAD);

    const int result = rtnl_addr_add(socket, address, 0);
    nl_addr_put(ip);
    rtnl_addr_put(address);
    return result;
}

/*
 * ARP's table is the whole machine's, and overflows with some 30 hosts that all talk. Fixed entries
 * do not count there, and let a healed link work at once.
 */
static void add_neighbour(struct nl_sock *socket, int ifindex, uint16_t lid)
{
    struct rtnl_neigh *neighbour = need(rtnl_neigh_alloc());
    struct nl_addr *ip = ip_of(ar_cluster_address(lid));
    struct nl_addr *mac = mac_of(lid);

    rtnl_neigh_set_ifindex(neighbour, ifindex);
    rtnl_neigh_set_dst(neighbour, ip);
    rtnl_neigh_set_lladdr(neighbour, mac);
    rtnl_neigh_set_state(neighbour, NUD_PERMANENT);
    check(rtnl_neigh_add(socket, neighbour, NLM_F_CREATE), "add a neighbour");
    nl_addr_put(ip);
    nl_addr_put(mac);
    rtnl_neigh_put(neighbour);
}

/* Left alone, IPv6 adds its address a moment later, which programs would see as a change of GIDs.
 */
static bool tame_ipv6(const struct ar_network *network, int host_fd)
{
    const bool has_ipv6 =
        setns(host_fd, CLONE_NEWNET) == 0 &&
        ar_cluster_write_file("/proc/sys/net/ipv6/conf/default/disable_ipv6", "0") &&
        ar_cluster_write_file("/proc/sys/net/ipv6/conf/default/addr_gen_mode", "1") &&
        ar_cluster_write_file("/proc/sys/net/ipv6/conf/default/router_solicitations", "0");

    if (setns(network->namespace_fd, CLONE_NEWNET))
        ar_cluster_refuse("leave a host's network");
    return has_ipv6;
}

void ar_network_add_host(const struct ar_network *network, uint8_t host, int host_fd)
{
    const bool has_ipv6 = tame_ipv6(network, host_fd);
    struct nl_sock *socket = open_socket_of_host(network, host_fd);

    set_up(socket, LOOPBACK_IFINDEX, true);
    for (uint32_t rail = 0; rail < network->plan->rail_count; rail++) {
        const uint16_t lid = ar_fabric_lid(host, rail);
        const int ifindex = FIRST_IFINDEX + (int)rail;

        add_cable(network, lid, host_fd);
        set_up(socket, ifindex, true);
        check(add_address(socket, ifindex, ar_cluster_address(lid), 24), "add an address");
        if (has_ipv6)
            check(add_address(socket, ifindex, ar_cluster_link_local_address(lid), 64),
                  "add an IPv6 address");
        for (uint32_t other = 1; other <= network->plan->host_count; other++)
            if (other != host)
                add_neighbour(socket, ifindex, ar_fabric_lid((uint8_t)other, rail));
    }
    nl_socket_free(socket);
}

/* 0 if it is gone. */
static unsigned int flags_of(struct nl_sock *socket, int ifindex)
{
    struct rtnl_link *link = NULL;

    check_unless_gone(rtnl_link_get_kernel(socket, ifindex, NULL, &link), "look at an interface");

    const unsigned int flags = link ? rtnl_link_get_flags(link) : 0;
    rtnl_link_put(link);
    return flags;
}

/* The kernel passes a change of the carrier on to the queues and the bridge a moment later. */
static void await_carrier(struct nl_sock *socket, int ifindex, bool has_carrier)
{
    for (const uint64_t start_ns = ar_now_ns();; ar_sys_sleep(100 * AR_US)) {
        const unsigned int flags = flags_of(socket, ifindex);

        /* A host's own root may have switched it off. */
        if (!(flags & IFF_UP) || !!(flags & IFF_RUNNING) == has_carrier ||
            ar_now_ns() - start_ns > CARRIER_PATIENCE_NS)
            return;
    }
}

void ar_network_plug(const struct ar_network *network, uint16_t lid, int host_fd, bool is_plugged)
{
    struct nl_sock *socket = open_socket_of_host(network, host_fd);
    const int ifindex = FIRST_IFINDEX + (int)ar_lid_rail(lid);

    set_up(network->socket, ar_network_ifindex(lid), is_plugged);
    await_carrier(socket, ifindex, is_plugged);
    if (flags_of(socket, ifindex) & IFF_UP)
        await_carrier(network->socket, ar_network_ifindex(lid), is_plugged);
    nl_socket_free(socket);
}

void ar_network_remove_host(const struct ar_network *network, uint8_t host)
{
    for (uint32_t rail = 0; rail < network->plan->rail_count; rail++) {
        struct rtnl_link *link = need(rtnl_link_alloc());

        rtnl_link_set_ifindex(link, ar_network_ifindex(ar_fabric_lid(host, rail)));
        check_unless_gone(rtnl_link_delete(network->socket, link), "remove a veth pair");
        rtnl_link_put(link);
    }
}
