#include "preload/netlink/devices.h"

#include <endian.h>
#include <errno.h>

#include "core/device/port.h"

int ar_netlink_get_device(const struct ar_netlink_request *request, struct ar_device *device)
{
    const char *firmware = device->config.identity.fw_ver;
    const uint64_t guid = be64toh(ar_device_guid(device));
    const size_t message = ar_netlink_begin_answer(request, RDMA_NLDEV_CMD_GET, device);
    struct ar_nl_buffer *out = request->out;

    ar_nl_put_u32(out, RDMA_NLDEV_ATTR_PORT_INDEX, 1);
    ar_nl_put_u64(out, RDMA_NLDEV_ATTR_CAP_FLAGS, device->limits.cap_flags);
    if (*firmware)
        ar_nl_put_string(out, RDMA_NLDEV_ATTR_FW_VERSION, firmware);
    ar_nl_put_u64(out, RDMA_NLDEV_ATTR_NODE_GUID, guid);
    ar_nl_put_u64(out, RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, guid);
    ar_nl_put_u8(out, RDMA_NLDEV_ATTR_DEV_NODE_TYPE, IBV_NODE_CA);
    ar_nl_put_u8(out, RDMA_NLDEV_ATTR_DEV_DIM, false);
    ar_nl_put_string(out, RDMA_NLDEV_ATTR_DEV_PROTOCOL,
                     ar_device_is_infiniband(device) ? "ib" : "roce");
    ar_netlink_end_message(request, message);
    return 0;
}

static void put_subnet(struct ar_nl_buffer *out, struct ar_device *device,
                       const struct ibv_port_attr *port)
{
    struct ar_gid first = {0};

    ar_port_gid(device, 0, &first);
    ar_nl_put_u64(out, RDMA_NLDEV_ATTR_CAP_FLAGS, port->port_cap_flags);
    ar_nl_put_u64(out, RDMA_NLDEV_ATTR_SUBNET_PREFIX, be64toh(first.gid.global.subnet_prefix));
    ar_nl_put_u32(out, RDMA_NLDEV_ATTR_LID, port->lid);
    ar_nl_put_u32(out, RDMA_NLDEV_ATTR_SM_LID, port->sm_lid);
    ar_nl_put_u8(out, RDMA_NLDEV_ATTR_LMC, port->lmc);
}

/* A port has one: that to which it is tied, or else the first with a GID, and loopback last. */
static void put_interface(struct ar_nl_buffer *out, struct ar_device *device)
{
    const char *name = device->config.interface ?: "lo";
    struct ar_gid entry;

    for (uint32_t slot = 0; !device->config.interface && slot < AR_GID_SLOTS; slot++) {
        if (ar_port_gid(device, slot, &entry) && strcmp(entry.interface, "lo") != 0) {
            name = entry.interface;
            break;
        }
    }
    const uint32_t index = if_nametoindex(name);
    if (index) {
        ar_nl_put_u32(out, RDMA_NLDEV_ATTR_NDEV_INDEX, index);
        ar_nl_put_string(out, RDMA_NLDEV_ATTR_NDEV_NAME, name);
    }
}

int ar_netlink_get_port(const struct ar_netlink_request *request, struct ar_device *device)
{
    struct ar_nl_buffer *out = request->out;
    struct ibv_port_attr port;

    if (!ar_netlink_is_dump(request) && ar_netlink_named_port(request) != 1)
        return EINVAL;
    ar_port_describe(device, &port);

    /* Linux gives a single port's answer the type of a device's. */
    const size_t message = ar_netlink_begin_answer(
        request, ar_netlink_is_dump(request) ? RDMA_NLDEV_CMD_PORT_GET : RDMA_NLDEV_CMD_GET,
        device);
    ar_nl_put_u32(out, RDMA_NLDEV_ATTR_PORT_INDEX, 1);
    ar_nl_put_u8(out, RDMA_NLDEV_ATTR_PORT_STATE, (uint8_t)port.state);
    ar_nl_put_u8(out, RDMA_NLDEV_ATTR_PORT_PHYS_STATE, port.phys_state);
    if (ar_device_is_infiniband(device))
        put_subnet(out, device, &port);
    else
        put_interface(out, device);
    ar_netlink_end_message(request, message);
    return 0;
}

/* Our devices are in every network namespace, and need no preparation for fork. */
int ar_netlink_get_system(const struct ar_netlink_request *request)
{
    const size_t message = ar_netlink_begin_answer(request, RDMA_NLDEV_CMD_SYS_GET, NULL);

    ar_nl_put_u8(request->out, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, true);
    ar_nl_put_u8(request->out, RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, true);
    ar_netlink_end_message(request, message);
    return 0;
}
