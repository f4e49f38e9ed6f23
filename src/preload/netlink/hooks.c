/* The socket calls of libc, where a socket of socket.h would not act as a netlink socket does. */
#include <fcntl.h>
#include <string.h>

#include "base/sys.h"
#include "preload/netlink/kernel.h"
#include "preload/netlink/serve.h"
#include "preload/runtime/start.h"
#include "preload/runtime/wrapper.h"

AR_HOOK(int, socket, int domain, int type, int protocol)
{
    const int flags = type & (SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (domain == AF_NETLINK && protocol == NETLINK_RDMA &&
        (type - flags == SOCK_RAW || type - flags == SOCK_DGRAM) && !ar_preload_is_hidden)
        return ar_netlink_socket_open(flags);
    return AR_NEXT(socket)(domain, type, protocol);
}

/* Ends a call that the kernel has refused, and that is ours to answer. */
static int finish(int error, int saved_errno)
{
    errno = error ?: saved_errno;
    return error ? -1 : 0;
}

/* Only the kernel sends to groups, so a socket that joins one becomes a real one. */
static int hand_to_kernel(int fd)
{
    const int real = ar_netlink_open_kernel(SOCK_CLOEXEC |
                                            (fcntl(fd, F_GETFL) & O_NONBLOCK ? SOCK_NONBLOCK : 0));

    if (real < 0)
        return ar_refuse(EOPNOTSUPP, "netlink sends no events about anyrdma's devices");
    const int error =
        dup3(real, fd, fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0) < 0 ? errno : 0;
    ar_sys_close(real);
    return error;
}

static int read_address(const void *address, socklen_t size, struct sockaddr_nl *name)
{
    if (errno == EFAULT)
        return EFAULT;
    if (size < sizeof(*name))
        return EINVAL;
    memcpy(name, address, sizeof(*name));
    return name->nl_family == AF_NETLINK ? 0 : EINVAL;
}

static int check_destination(const void *address, socklen_t size)
{
    struct sockaddr_nl name;

    return read_address(address, size, &name) ?: name.nl_pid || name.nl_groups ? EPERM : 0;
}

static void write_address(uint32_t port, void *address, socklen_t room, socklen_t *size)
{
    const struct sockaddr_nl name = {.nl_family = AF_NETLINK, .nl_pid = port};

    memcpy(address, &name, ar_min(room, sizeof(name)));
    *size = sizeof(name);
}

AR_HOOK(int, bind, int fd, const struct sockaddr *address, socklen_t size)
{
    const int saved_errno = errno;
    const int result = AR_NEXT(bind)(fd, address, size);
    struct ar_netlink_socket *socket = result ? ar_netlink_socket_find(fd) : NULL;
    struct sockaddr_nl name;

    if (!socket)
        return result;
    int error = read_address(address, size, &name);
    if (!error && name.nl_groups)
        error = hand_to_kernel(fd) ?: AR_NEXT(bind)(fd, address, size) ? errno : 0;
    else if (!error && socket->port && socket->port != name.nl_pid)
        error = EINVAL;
    else if (!error)
        ar_netlink_socket_bind(socket, name.nl_pid);
    return finish(error, saved_errno);
}

AR_HOOK(int, connect, int fd, const struct sockaddr *address, socklen_t size)
{
    const int saved_errno = errno;
    const int result = AR_NEXT(connect)(fd, address, size);
    struct ar_netlink_socket *socket = result ? ar_netlink_socket_find(fd) : NULL;

    if (!socket)
        return result;
    ar_netlink_socket_bind(socket, 0);
    return finish(check_destination(address, size), saved_errno);
}

AR_HOOK(int, getsockname, int fd, struct sockaddr *address, socklen_t *size)
{
    const struct ar_netlink_socket *socket = ar_netlink_socket_find(fd);

    if (!socket || !address || !size)
        return AR_NEXT(getsockname)(fd, address, size);
    write_address(socket->port, address, *size, size);
    return 0;
}

AR_HOOK(int, setsockopt, int fd, int level, int option, const void *value, socklen_t size)
{
    struct ar_netlink_socket *socket = level == SOL_NETLINK ? ar_netlink_socket_find(fd) : NULL;
    int is_on = 0;

    if (!socket)
        return AR_NEXT(setsockopt)(fd, level, option, value, size);
    switch (option) {
    case NETLINK_ADD_MEMBERSHIP:
        return finish(hand_to_kernel(fd), errno)
                   ?: AR_NEXT(setsockopt)(fd, level, option, value, size);
    case NETLINK_CAP_ACK:
        if (value && size >= sizeof(is_on))
            memcpy(&is_on, value, sizeof(is_on));
        socket->caps_acks = is_on;
        return 0;
    /* These change nothing in what we send. */
    case NETLINK_DROP_MEMBERSHIP:
    case NETLINK_BROADCAST_ERROR:
    case NETLINK_NO_ENOBUFS:
    case NETLINK_EXT_ACK:
    case NETLINK_GET_STRICT_CHK:
        return 0;
    default:
        return finish(ENOPROTOOPT, 0);
    }
}

/* After a send that failed: with an address of netlink's, the kernel's complaint is of that. */
AR_COLD static ssize_t take_send(int fd, const struct msghdr *message, int saved_errno)
{
    const bool has_address = message->msg_name && message->msg_namelen;

    if ((errno != EPIPE && !(has_address && errno == EINVAL)) || !ar_netlink_socket_find(fd))
        return -1;
    if (has_address && finish(check_destination(message->msg_name, message->msg_namelen), errno))
        return -1;
    return ar_netlink_send(fd, message->msg_iov, message->msg_iovlen, saved_errno);
}

AR_HOOK(ssize_t, sendmsg, int fd, const struct msghdr *message, int flags)
{
    if (!ar_netlink_is_in_use())
        return AR_NEXT(sendmsg)(fd, message, flags);

    const int saved_errno = errno;
    const ssize_t result = AR_NEXT(sendmsg)(fd, message, flags);
    return result < 0 && (errno == EPIPE || errno == EINVAL) ? take_send(fd, message, saved_errno)
                                                             : result;
}

AR_HOOK(ssize_t, sendto, int fd, const void *data, size_t size, int flags,
        const struct sockaddr *address, socklen_t address_size)
{
    if (!ar_netlink_is_in_use())
        return AR_NEXT(sendto)(fd, data, size, flags, address, address_size);

    const int saved_errno = errno;
    const ssize_t result = AR_NEXT(sendto)(fd, data, size, flags, address, address_size);
    const struct msghdr message = {.msg_name = (void *)address,
                                   .msg_namelen = address_size,
                                   .msg_iov = &(struct iovec){(void *)data, size},
                                   .msg_iovlen = 1};
    return result < 0 ? take_send(fd, &message, saved_errno) : result;
}

AR_HOOK(ssize_t, send, int fd, const void *data, size_t size, int flags)
{
    if (!ar_netlink_is_in_use())
        return AR_NEXT(send)(fd, data, size, flags);
    return hook_sendto(fd, data, size, flags, NULL, 0);
}

AR_HOOK(ssize_t, writev, int fd, const struct iovec *parts, int count)
{
    if (!ar_netlink_is_in_use())
        return AR_NEXT(writev)(fd, parts, count);

    const int saved_errno = errno;
    const ssize_t result = AR_NEXT(writev)(fd, parts, count);
    return ar_netlink_may_be_request(result)
               ? ar_netlink_send(fd, parts, (size_t)count, saved_errno)
               : result;
}

/* A reply comes from a socket without a name, and must seem to come from the kernel. */
static ssize_t name_sender(ssize_t result, int fd, void *address, socklen_t room, socklen_t *size)
{
    if (result >= 0 && address && *size <= sizeof(sa_family_t) && ar_netlink_socket_find(fd))
        write_address(0, address, room, size);
    return result;
}

AR_HOOK(ssize_t, recvmsg, int fd, struct msghdr *message, int flags)
{
    if (!ar_netlink_is_in_use() || !message)
        return AR_NEXT(recvmsg)(fd, message, flags);

    const socklen_t room = message->msg_namelen;
    return name_sender(AR_NEXT(recvmsg)(fd, message, flags), fd, message->msg_name, room,
                       &message->msg_namelen);
}

AR_HOOK(ssize_t, recvfrom, int fd, void *data, size_t size, int flags, struct sockaddr *address,
        socklen_t *address_size)
{
    if (!ar_netlink_is_in_use() || !address || !address_size)
        return AR_NEXT(recvfrom)(fd, data, size, flags, address, address_size);

    const socklen_t room = *address_size;
    return name_sender(AR_NEXT(recvfrom)(fd, data, size, flags, address, address_size), fd, address,
                       room, address_size);
}

AR_HOOK(ssize_t, __recvfrom_chk, int fd, void *data, size_t size, size_t capacity, int flags,
        struct sockaddr *address, socklen_t *address_size)
{
    if (size > capacity)
        return AR_NEXT(__recvfrom_chk)(fd, data, size, capacity, flags, address, address_size);
    return hook_recvfrom(fd, data, size, flags, address, address_size);
}
