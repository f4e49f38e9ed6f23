#include "preload/netlink/serve.h"

#include <stdlib.h>

#include "preload/netlink/devices.h"
#include "preload/netlink/kernel.h"
#include "preload/netlink/replies.h"
#include "preload/netlink/resources.h"
#include "preload/runtime/start.h"
#include "preload/runtime/wrapper.h"

/* Those of later kernels than the headers know. */
enum {
    CMD_NEWDEV = RDMA_NLDEV_CMD_STAT_GET_STATUS + 2,
    CMD_DELDEV,
};

typedef int query(const struct ar_netlink_request *request, struct ar_device *device);

static query *query_for(unsigned int command)
{
    switch (command) {
    case RDMA_NLDEV_CMD_GET:
        return ar_netlink_get_device;
    case RDMA_NLDEV_CMD_PORT_GET:
        return ar_netlink_get_port;
    case RDMA_NLDEV_CMD_RES_GET:
        return ar_netlink_get_summary;
    case RDMA_NLDEV_CMD_RES_QP_GET:
    case RDMA_NLDEV_CMD_RES_CQ_GET:
    case RDMA_NLDEV_CMD_RES_MR_GET:
    case RDMA_NLDEV_CMD_RES_PD_GET:
        return ar_netlink_get_objects;
    case RDMA_NLDEV_CMD_STAT_GET:
        return ar_netlink_get_counters;
    default:
        return NULL;
    }
}

/*
 * For a command that is not answered here. RDMA_NLDEV_CMD_GET_CHARDEV is one: librdmacm then opens
 * our rdma_cm by its usual name, and nothing is led to send commands to a uverbs device.
 */
static int refusal_of(unsigned int command)
{
    switch (command) {
    case RDMA_NLDEV_CMD_SET:
    case RDMA_NLDEV_CMD_NEWLINK:
    case RDMA_NLDEV_CMD_DELLINK:
    case RDMA_NLDEV_CMD_SYS_SET:
    case RDMA_NLDEV_CMD_STAT_SET:
    case RDMA_NLDEV_CMD_STAT_DEL:
    case CMD_NEWDEV:
    case CMD_DELDEV:
        return EPERM;
    default:
        return EOPNOTSUPP;
    }
}

static struct ar_device *named_device(const struct ar_netlink_request *request)
{
    struct ar_device *device;
    uint32_t index;

    if (!ar_netlink_get_u32(request, RDMA_NLDEV_ATTR_DEV_INDEX, &index))
        return NULL;
    for (uint32_t i = 0; (device = ar_preload_device(i)); i++)
        if ((uint32_t)ar_device_index(device) == index && ar_preload_is_present(device))
            break;
    return device;
}

/* The kernel's come first, since `rdma` stops at the first device that refuses a query. */
static int dump_devices(const struct ar_netlink_request *request, query *answer)
{
    int error = ar_netlink_ask_kernel(request);
    struct ar_device *device;

    /* Before Linux 4.14, the socket took no such requests. */
    if (error == AR_NETLINK_NO_KERNEL || error == EINVAL)
        error = 0;
    for (uint32_t i = 0; !error && (device = ar_preload_device(i)); i++)
        if (ar_preload_is_present(device))
            error = answer(request, device);
    return error;
}

static int dispatch(const struct ar_netlink_request *request)
{
    const uint16_t type = request->header.nlmsg_type;
    const bool is_nldev = RDMA_NL_GET_CLIENT(type) == RDMA_NL_NLDEV;
    const unsigned int command = is_nldev ? RDMA_NL_GET_OP(type) : RDMA_NLDEV_CMD_UNSPEC;
    struct ar_device *device = is_nldev ? named_device(request) : NULL;
    query *answer = query_for(command);

    if (ar_netlink_is_dump(request) &&
        (command == RDMA_NLDEV_CMD_GET || command == RDMA_NLDEV_CMD_RES_GET))
        return dump_devices(request, answer);
    if (device)
        return answer ? answer(request, device) : refusal_of(command);

    const int error = ar_netlink_ask_kernel(request);
    if (error != AR_NETLINK_NO_KERNEL)
        return error;
    if (command == RDMA_NLDEV_CMD_SYS_GET)
        return ar_netlink_get_system(request);
    return answer || !is_nldev ? EINVAL : refusal_of(command);
}

/* An error quotes its request, unless the program has asked for short ones. */
static void acknowledge(const struct ar_netlink_request *request, int error, bool is_capped)
{
    const struct nlmsgerr result = {-error, request->header};
    const bool quotes = error && !is_capped;
    const size_t message =
        ar_netlink_begin_message(request, NLMSG_ERROR, quotes ? 0 : NLM_F_CAPPED);

    ar_nl_append(request->out, &result, sizeof(result));
    if (quotes)
        ar_nl_append(request->out, request->attributes.data, request->attributes.size);
    ar_netlink_end_message(request, message);
}

static void serve(const struct ar_netlink_request *request, bool caps_acks)
{
    const struct nlmsghdr *header = &request->header;
    const bool is_request =
        (header->nlmsg_flags & NLM_F_REQUEST) && header->nlmsg_type >= NLMSG_MIN_TYPE;
    const int error = is_request ? dispatch(request) : 0;

    if (is_request && !error && ar_netlink_is_dump(request)) {
        const size_t message = ar_netlink_begin_message(request, NLMSG_DONE, NLM_F_MULTI);

        ar_nl_append(request->out, &error, sizeof(error));
        ar_netlink_end_message(request, message);
    } else if (error || (header->nlmsg_flags & NLM_F_ACK)) {
        acknowledge(request, error, caps_acks);
    }
}

static int serve_all(struct ar_netlink_socket *socket, struct ar_nl_span rest)
{
    struct ar_nl_buffer out = {0};
    struct ar_netlink_request request = {.port = ar_netlink_socket_bind(socket, 0), .out = &out};

    while (ar_nl_next_message(&rest, &request.header, &request.attributes))
        serve(&request, socket->caps_acks);
    return ar_netlink_deliver(socket->kernel_end.fd, &out);
}

ssize_t ar_netlink_send(int fd, const struct iovec *parts, size_t part_count, int saved_errno)
{
    struct ar_netlink_socket *socket = ar_netlink_socket_find(fd);
    size_t size = 0;

    if (!socket)
        return -1;
    for (size_t i = 0; i < part_count; i++)
        size += parts[i].iov_len;

    char *data = malloc(size + 1);
    char *end = data;
    for (size_t i = 0; data && i < part_count; i++)
        if (parts[i].iov_len)
            end = mempcpy(end, parts[i].iov_base, parts[i].iov_len);
    const int error =
        data ? AR_UNCANCELLED(serve_all(socket, (struct ar_nl_span){data, size})) : ENOBUFS;
    free(data);
    errno = error ?: saved_errno;
    return error ? -1 : (ssize_t)size;
}
