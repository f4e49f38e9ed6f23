#include "core/device/route.h"

#include <errno.h>
#include <netinet/in.h>

#include "base/log.h"
#include "core/device/fabric_port.h"
#include "core/device/gids.h"
#include "core/device/port.h"

void ar_route_pin(struct ar_device *device, struct ar_address *address)
{
    const int index = ar_port_find_gid(device, &address->sgid);
    struct ar_gid source;

    address->is_pinned = index >= 0 && ar_port_gid(device, (uint32_t)index, &source) &&
                         source.leads_out && !ar_port_is_this_host(device, &address->dgid);
}

int ar_route_find(struct ar_device *device, const struct ar_address *address,
                  struct ar_ip_route *route)
{
    struct ar_host *host = device->config.host;
    const int error = host->ops->find_route(host, address, route);

    if (!error)
        route->mtu = ar_min(route->mtu, ar_mtu_of(device->limits.active_mtu_bytes));
    return error;
}

/* As Linux, which needs the next hop's MAC address. Sets the route's hop limit. */
static int check_route(struct ar_device *device, const struct ar_address *address,
                       uint8_t *hop_limit)
{
    struct ar_ip_route route;

    *hop_limit = AR_USUAL_HOP_LIMIT;
    if ((address->link != AR_LINK_ROCE && !ar_device_fabric(device)) ||
        ar_gid_is_multicast(&address->dgid) || ar_port_is_this_host(device, &address->dgid))
        return 0;
    if (address->link != AR_LINK_ROCE)
        return ar_fabric_port_locate(device, &address->dgid)
                   ? 0
                   : ar_refuse(ENETUNREACH, "no host of the fabric has the GID %s",
                               ar_gid_text(&address->dgid).text);

    const int error = ar_route_find(device, address, &route);
    if (!error)
        *hop_limit = (uint8_t)route.hop_limit;
    /* Any other failure is ours, such as a lack of descriptors, and says nothing of the route. */
    if (error != ENETUNREACH && error != EHOSTUNREACH && error != EINVAL)
        return 0;
    return ar_refuse(ENETUNREACH, "there is no route from GID %s to GID %s",
                     ar_gid_text(&address->sgid).text, ar_gid_text(&address->dgid).text);
}

bool ar_route_is_in_fabric(struct ar_device *device, const union ibv_gid *gid)
{
    return ar_device_fabric(device) && !device->config.wire_only &&
           (!device->config.has_wire || ar_fabric_port_locate(device, gid));
}

int ar_route_pick_link(struct ar_device *device, struct ar_address *address)
{
    const bool has_wire = device->config.has_wire;
    const bool multicast = ar_gid_is_multicast(&address->dgid);
    const bool local = multicast || ar_port_is_this_host(device, &address->dgid);

    if (!local && ar_route_is_in_fabric(device, &address->dgid)) {
        address->link = AR_LINK_LOCAL;
        return 0;
    }
    if (!has_wire && !local)
        return ar_refuse(ENETUNREACH, "GID %s is not on this host, and `anyrdma run` lacks --net",
                         ar_gid_text(&address->dgid).text);

    const bool has_ip = !ar_gid_is_from_guid(device, &address->sgid) &&
                        !ar_gid_is_from_guid(device, &address->dgid);
    if (!local && (!has_ip || ar_gid_is_of_device(&address->sgid)))
        return ar_refuse(
            ENETUNREACH, "GID %s of %s is no interface's, so it cannot reach %s on another host",
            ar_gid_text(&address->sgid).text, device->ibv.name, ar_gid_text(&address->dgid).text);

    const bool one_family = ar_gid_is_ipv4(&address->sgid) == ar_gid_is_ipv4(&address->dgid);
    /* A group that IP cannot carry from this source still has its members on this host. */
    const bool by_packets = multicast ? one_family && memcmp(&address->sgid, &in6addr_loopback,
                                                             sizeof(in6addr_loopback)) != 0
                                      : !local || device->config.wire_only;
    if (has_wire)
        ar_route_pin(device, address);
    address->link = has_wire && has_ip && by_packets ? AR_LINK_ROCE : AR_LINK_LOCAL;
    if (address->link == AR_LINK_ROCE && !one_family)
        return ar_refuse(EINVAL, "GID %s cannot be reached from GID %s: only one of them is IPv4",
                         ar_gid_text(&address->dgid).text, ar_gid_text(&address->sgid).text);
    return 0;
}

uint16_t ar_route_lid(const struct ar_device *device, const union ibv_gid *gid)
{
    if (!ar_device_is_infiniband(device))
        return 0;
    if (ar_device_fabric(device))
        return ar_fabric_locate(ar_device_fabric(device), gid) ?: ar_device_lid(device);

    const struct ar_device *owner =
        ar_device_has_siblings(device) ? ar_host_find_device(device->config.host, gid) : NULL;
    return AR_FIRST_LID + (owner ? owner->config.index : 0);
}

/* Without a GRH, the LID says which of the host's devices is meant. */
static void address_by_lid(struct ar_device *device, uint16_t dlid, struct ar_address *address)
{
    const uint32_t index = dlid - AR_FIRST_LID;
    struct ar_device *target = index < AR_MAX_DEVICES ? device->config.host->devices[index] : NULL;
    struct ar_gid first;

    address->dlid = index < AR_MAX_DEVICES ? dlid : 0;
    if (target && target != device && ar_port_gid(target, 0, &first))
        address->dgid = first.gid;
}

/* A LID that no port has is no error yet: what is sent there is lost. */
static void address_in_fabric(const struct ar_fabric_state *fabric, uint16_t dlid,
                              struct ar_address *address)
{
    const bool exists = dlid < AR_FABRIC_NO_LID &&
                        ar_fabric_address_of(fabric, dlid, &address->sgid, &address->dgid);

    address->dlid = exists ? dlid : AR_FABRIC_NO_LID;
}

int ar_address_resolve(struct ar_device *device, const struct ibv_ah_attr *attr,
                       struct ar_address *address, uint8_t *hop_limit)
{
    static const union ibv_gid no_gid;
    uint32_t index = attr->is_global ? attr->grh.sgid_index : 0;
    struct ar_gid source;

    if (attr->port_num != AR_PORT)
        return ar_refuse(EINVAL, "an address names port %u, but there is only port 1",
                         attr->port_num);
    while (!ar_port_gid(device, index, &source))
        if (attr->is_global || ++index == AR_GID_SLOTS)
            return ar_refuse(ENODATA, "an address names sgid_index %u, which holds no GID", index);

    *address = (struct ar_address){
        .sgid = source.gid,
        .dgid = source.gid,
        .ifindex = source.ifindex,
        .hop_limit = AR_USUAL_HOP_LIMIT,
        .sl = attr->sl & 0xf,
        .is_global = attr->is_global,
        .slid = ar_device_lid(device),
    };
    if (attr->is_global) {
        if (!ar_gid_equal(&attr->grh.dgid, &no_gid))
            address->dgid = attr->grh.dgid;
        address->flow_label = attr->grh.flow_label & AR_FLOW_LABEL_MASK;
        address->traffic_class = attr->grh.traffic_class;
        address->hop_limit = attr->grh.hop_limit;
    } else if (ar_device_is_infiniband(device) && ar_device_fabric(device)) {
        address_in_fabric(ar_device_fabric(device), attr->dlid, address);
    } else if (ar_device_is_infiniband(device)) {
        address_by_lid(device, attr->dlid, address);
    }
    return ar_route_pick_link(device, address) ?: check_route(device, address, hop_limit);
}
