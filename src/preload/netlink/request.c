#include "preload/netlink/request.h"

size_t ar_netlink_begin_message(const struct ar_netlink_request *request, uint16_t type,
                                uint16_t flags)
{
    const struct nlmsghdr header = {0, type, flags, request->header.nlmsg_seq, request->port};
    const size_t start = request->out->size;

    ar_nl_append(request->out, &header, sizeof(header));
    return start;
}

void ar_netlink_end_message(const struct ar_netlink_request *request, size_t start)
{
    const struct ar_nl_buffer *out = request->out;

    if (!out->has_failed)
        ((struct nlmsghdr *)(out->data + start))->nlmsg_len = (uint32_t)(out->size - start);
}

size_t ar_netlink_begin_answer(const struct ar_netlink_request *request, unsigned int command,
                               const struct ar_device *device)
{
    const size_t start =
        ar_netlink_begin_message(request, (uint16_t)RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command),
                                 ar_netlink_is_dump(request) ? NLM_F_MULTI : 0);

    if (device) {
        ar_nl_put_u32(request->out, RDMA_NLDEV_ATTR_DEV_INDEX, (uint32_t)ar_device_index(device));
        ar_nl_put_string(request->out, RDMA_NLDEV_ATTR_DEV_NAME, device->config.identity.name);
    }
    return start;
}

int ar_netlink_named_port(const struct ar_netlink_request *request)
{
    uint32_t port;

    if (!ar_nl_find(request->attributes, RDMA_NLDEV_ATTR_PORT_INDEX).data)
        return 0;
    return ar_netlink_get_u32(request, RDMA_NLDEV_ATTR_PORT_INDEX, &port) && port == 1 ? 1 : -1;
}
