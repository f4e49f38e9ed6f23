#include "preload/netlink/kernel.h"

#include <errno.h>
#include <stdlib.h>

#include "base/sys.h"
#include "preload/runtime/hook.h"
#include "preload/runtime/start.h"

enum {
    UNFINISHED = -2,
    MAX_DATAGRAM_BYTES = 8192,
};

int ar_netlink_open_kernel(int flags)
{
    int (*real_socket)(int, int, int) = ar_hook_find_next("socket");

    return real_socket(AF_NETLINK, SOCK_RAW | flags, NETLINK_RDMA);
}

/* A device of ours hides a real one of its name, as in sysfs. */
static bool is_hidden(struct ar_nl_span attributes)
{
    const struct ar_device *device;

    for (uint32_t i = 0; (device = ar_preload_device(i)); i++)
        if (ar_preload_is_present(device) &&
            ar_nl_has_string(attributes, RDMA_NLDEV_ATTR_DEV_NAME, device->config.identity.name))
            return true;
    return false;
}

static int take_datagram(const struct ar_netlink_request *request, struct ar_nl_span rest)
{
    struct ar_nl_span payload;
    struct nlmsghdr header;

    while (ar_nl_next_message(&rest, &header, &payload)) {
        if (header.nlmsg_type == NLMSG_ERROR || header.nlmsg_type == NLMSG_DONE) {
            int error = 0;

            memcpy(&error, payload.data, ar_min(payload.size, sizeof(error)));
            return abs(error);
        }
        if (ar_netlink_is_dump(request) && is_hidden(payload))
            continue;
        const size_t message =
            ar_netlink_begin_message(request, header.nlmsg_type, header.nlmsg_flags);
        ar_nl_append(request->out, payload.data, payload.size);
        ar_netlink_end_message(request, message);
    }
    return UNFINISHED;
}

int ar_netlink_ask_kernel(const struct ar_netlink_request *request)
{
    const int fd = ar_own_fd(ar_netlink_open_kernel(SOCK_CLOEXEC));
    struct nlmsghdr header = request->header;
    struct iovec parts[] = {{&header, sizeof(header)},
                            {(void *)request->attributes.data, request->attributes.size}};

    /* A sandbox may refuse the socket with any error. */
    if (fd < 0)
        return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? errno : AR_NETLINK_NO_KERNEL;
    header.nlmsg_flags |= NLM_F_ACK;
    int error = ar_sys_sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0) < 0
                    ? errno
                    : UNFINISHED;
    while (error == UNFINISHED) {
        char datagram[MAX_DATAGRAM_BYTES];
        /* No more than any reader has room for: Linux fills the largest buffer that it has seen. */
        const ssize_t size = ar_sys_read(fd, datagram, ar_min(ar_page_size(), sizeof(datagram)));

        if (size > 0)
            error = take_datagram(request, (struct ar_nl_span){datagram, (size_t)size});
        else if (!size || errno != EINTR)
            error = size ? errno : EIO;
    }
    ar_sys_close(fd);
    return error;
}
