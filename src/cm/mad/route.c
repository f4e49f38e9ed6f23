#include "cm/mad/route.h"

#include <errno.h>

#include "base/log.h"
#include "base/shortage.h"
#include "core/device/fabric_port.h"
#include "core/device/port.h"
#include "core/device/route.h"

enum {
    MULTICAST_LID = 0xc000,
};

static const union ibv_gid ipv4_loopback = {.raw = {[10] = 0xff, 0xff, 127, 0, 0, 1}};
static const union ibv_gid ipv6_loopback = {.raw = {[15] = 1}};

union ibv_gid ar_cm_gid_for(const struct ar_host *host, const union ibv_gid *address)
{
    return ar_gid_is_ipv4_loopback(address) && !ar_gid_is_of_device(address) &&
                   !ar_host_find_device(host, address)
               ? ipv4_loopback
               : *address;
}

struct ar_device *ar_cm_find_device(const struct ar_host *host, const union ibv_gid *address)
{
    const union ibv_gid gid = ar_cm_gid_for(host, address);

    return ar_host_find_device(host, &gid);
}

void ar_cm_route_from(struct ar_device *device, const union ibv_gid *source,
                      struct ar_cm_route *route)
{
    struct ibv_port_attr port;
    struct ar_gid entry;

    ar_port_describe(device, &port);
    *route = (struct ar_cm_route){
        .device = device,
        .address = {.sgid = ar_cm_gid_for(device->config.host, source),
                    .hop_limit = AR_USUAL_HOP_LIMIT,
                    .is_global = true},
        .mtu = port.active_mtu,
    };
    const int index = ar_port_find_gid(device, &route->address.sgid);
    if (index >= 0 && ar_port_gid(device, (uint32_t)index, &entry))
        route->address.ifindex = entry.ifindex;
}

/* False if the device has no GID of the same kind as the target. */
static bool choose_gid(struct ar_device *device, const union ibv_gid *target,
                       struct ar_ip_route *way)
{
    struct ar_gid entry;

    for (uint32_t index = 0; index < AR_GID_SLOTS; index++) {
        if (ar_port_gid(device, index, &entry) && ar_gid_same_kind(&entry.gid, target)) {
            way->source = entry.gid;
            return true;
        }
    }
    return false;
}

/* Chooses a source, if it can, for an address that needs no route but is none of our devices'. */
static void find_neighbour(const struct ar_host *host, const union ibv_gid *target,
                           struct ar_ip_route *way)
{
    ar_host_for_each_device(host, device)
        if (!ar_port_is_down(device) && choose_gid(device, target, way))
            return;
}

/* Asks the routing table. */
static int find_way(struct ar_host *host, const struct ar_cm_address *source,
                    const struct ar_cm_address *destination, struct ar_ip_route *found)
{
    struct ar_device *device = ar_cm_find_device(host, &source->gid);
    struct ar_cm_route way = {0};

    if (device)
        ar_cm_route_from(device, &source->gid, &way);
    way.address.dgid = destination->gid;
    way.address.ifindex = destination->scope ?: way.address.ifindex;
    if (device)
        ar_route_pin(device, &way.address);
    return host->ops->find_route(host, &way.address, found);
}

/*
 * For another host of the fabric, through shared memory. A container that has a route may be yet to
 * join. One that has joined needs none, and is reached from the device of the same number.
 */
static int find_way_in_fabric(struct ar_host *host, const struct ar_cm_address *source,
                              const struct ar_cm_address *destination, struct ar_ip_route *chosen)
{
    const uint16_t lid = ar_fabric_port_locate(host->devices[0], &destination->gid);
    struct ar_device *alike = host->devices[ar_lid_rail(lid)];
    struct ar_ip_route routed;
    const int error = find_way(host, source, destination, &routed);

    if (!lid && (error || host->fabric->state->is_cluster))
        return ar_refuse(error ?: EHOSTUNREACH, "rdma_cm: no host of the %s has the address %s",
                         host->fabric->state->is_cluster ? "cluster" : "fabric",
                         ar_cm_address_text(destination).text);
    if (!error && (!lid || ar_cm_find_device(host, &routed.source)))
        *chosen = routed;
    else if (!alike || !choose_gid(alike, &destination->gid, chosen))
        find_neighbour(host, &destination->gid, chosen);
    return 0;
}

/* Also fills in `found`, unless the destination is on this host or is a group. */
static int choose_source(struct ar_host *host, struct ar_cm_address *source,
                         const struct ar_cm_address *destination, struct ar_ip_route *found)
{
    struct ar_device *any = host->devices[0];
    const union ibv_gid *target = &destination->gid;
    const bool unbound = ar_cm_gid_is_any(&source->gid);
    const bool multicast = ar_gid_is_multicast(target);
    struct ar_ip_route chosen = {.source = ar_gid_is_ipv4(target) ? ipv4_loopback : ipv6_loopback};

    if (ar_port_is_this_host(any, target)) {
        chosen.source = ar_cm_gid_for(host, target);
        chosen.scope = destination->scope;
        if (!ar_cm_find_device(host, target) &&
            (!ar_gid_is_loopback(target) || ar_gid_is_of_device(target)))
            find_neighbour(host, target, &chosen);
    } else if (!multicast && ar_gid_is_loopback(&source->gid)) {
        return ar_refuse(ENETUNREACH, "rdma_cm: a loopback address cannot reach %s",
                         ar_cm_address_text(destination).text);
    } else if (!multicast && ar_route_is_in_fabric(any, target)) {
        const int error = find_way_in_fabric(host, source, destination, &chosen);

        if (error)
            return error;
    } else if (multicast && host->fabric && !any->config.has_wire) {
        find_neighbour(host, target, &chosen);
    } else if (any->config.has_wire && (unbound || !multicast)) {
        const int error = find_way(host, source, destination, found);

        if (!error)
            chosen = *found;
        if (error && !multicast)
            return ar_refuse_for(error, "rdma_cm: cannot reach %s",
                                 ar_cm_address_text(destination).text);
        if (multicast)
            *found = (struct ar_ip_route){0};
    } else if (!multicast) {
        return ar_refuse(ENODEV, "rdma_cm: %s is on another host, and --net is missing",
                         ar_cm_address_text(destination).text);
    }
    if (unbound) {
        source->gid = chosen.source;
        source->scope = chosen.scope;
    }
    return 0;
}

int ar_cm_route_find(struct ar_host *host, struct ar_cm_address *source,
                     struct ar_cm_address *destination, struct ar_cm_route *route)
{
    /* As with sockets, the wildcard as a destination means this host. */
    if (ar_cm_gid_is_any(&destination->gid) && !ar_cm_gid_is_any(&source->gid))
        destination->gid = source->gid;
    else if (ar_cm_gid_is_any(&destination->gid))
        destination->gid = destination->family == AF_INET6 ? ipv6_loopback : ipv4_loopback;

    struct ar_ip_route found = {0};
    const int error = choose_source(host, source, destination, &found);
    if (error)
        return error;

    struct ar_device *device = ar_cm_find_device(host, &source->gid);
    if (device && route->device)
        device = route->device;
    if (!device)
        return ar_refuse(ENODEV, "rdma_cm: the way to %s starts at %s, which is not a GID",
                         ar_cm_address_text(destination).text, ar_gid_text(&source->gid).text);
    ar_cm_route_from(device, &source->gid, route);
    route->address.dgid = ar_cm_gid_for(host, &destination->gid);
    route->address.hop_limit = (uint8_t)(found.hop_limit ?: route->address.hop_limit);
    route->mtu = ar_min(found.mtu ?: route->mtu, ar_mtu_of(device->limits.active_mtu_bytes));
    return ar_route_pick_link(device, &route->address);
}

void ar_cm_route_widen(struct ar_cm_route *route, uint32_t known_mtu)
{
    struct ar_device *device = route->device;
    struct ar_ip_route found = {.mtu =
                                    ar_min(known_mtu, ar_mtu_of(device->limits.active_mtu_bytes))};

    ar_route_pin(device, &route->address);
    if (known_mtu || !ar_route_find(device, &route->address, &found))
        route->mtu = ar_max(route->mtu, found.mtu);
}

void ar_cm_route_describe(const struct ar_cm_route *route, struct ib_uverbs_ah_attr *attr)
{
    struct ar_device *device = route->device;
    const struct ar_address *address = &route->address;
    const int index = ar_port_find_gid(device, &address->sgid);

    *attr = (struct ib_uverbs_ah_attr){
        .grh.flow_label = address->flow_label,
        .grh.sgid_index = index < 0 ? 0 : (uint8_t)index,
        .grh.hop_limit = address->hop_limit,
        .grh.traffic_class = address->traffic_class,
        .sl = address->sl,
        .is_global = true,
        .port_num = AR_PORT,
    };
    memcpy(attr->grh.dgid, &address->dgid, sizeof(attr->grh.dgid));
    if (ar_device_is_infiniband(device))
        attr->dlid = ar_gid_is_multicast(&address->dgid) ? MULTICAST_LID
                                                         : ar_route_lid(device, &address->dgid);
}
