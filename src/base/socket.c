#include "base/socket.h"

#include <errno.h>
#include <linux/sockios.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/un.h>

#include "base/sys.h"

union attachments {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(AR_MAX_ATTACHED * sizeof(int))];
};

static int open_socket(const char *name, bool binds, bool blocking)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const size_t length = strnlen(name, sizeof(address.sun_path) - 1);
    const bool is_abstract = *name != '/';
    const socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    const int fd = ar_own_fd(
        socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | (blocking ? 0 : SOCK_NONBLOCK), 0));

    memcpy(address.sun_path + is_abstract, name, length);
    if (fd < 0 || (binds ? bind(fd, (const struct sockaddr *)&address, size)
                         : ar_sys_connect(fd, &address, size)) == 0)
        return fd;
    ar_sys_close(fd);
    return -1;
}

int ar_socket_bind(const char *name)
{
    return open_socket(name, true, false);
}

int ar_socket_connect(const char *name, bool blocking)
{
    return open_socket(name, false, blocking);
}

struct ucred ar_socket_peer(int socket)
{
    struct ucred credentials = {.uid = (uid_t)-1};
    socklen_t size = sizeof(credentials);

    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size);
    return credentials;
}

bool ar_socket_send_parts(int socket, const struct iovec *parts, size_t part_count,
                          const int fds[AR_MAX_ATTACHED])
{
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = part_count};
    union attachments attached = {.bytes = {0}};
    size_t count = 0;

    while (fds && count < AR_MAX_ATTACHED && fds[count] >= 0)
        count++;
    if (count) {
        attached.header.cmsg_len = CMSG_LEN(count * sizeof(int));
        attached.header.cmsg_level = SOL_SOCKET;
        attached.header.cmsg_type = SCM_RIGHTS;
        memcpy(attached.bytes + CMSG_LEN(0), fds, count * sizeof(int));
        message.msg_control = attached.bytes;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    return ar_sys_sendmsg(socket, &message, MSG_NOSIGNAL) >= 0;
}

bool ar_socket_send(int socket, const void *data, size_t size, const int fds[AR_MAX_ATTACHED])
{
    return ar_socket_send_parts(socket, &(struct iovec){(void *)data, size}, 1, fds);
}

static ssize_t receive(int socket, void *data, size_t size, int fds[AR_MAX_ATTACHED], int flags)
{
    struct iovec part = {data, size};
    union attachments attached = {.bytes = {0}};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = attached.bytes,
                             .msg_controllen = sizeof(attached.bytes)};
    const ssize_t received = syscall(SYS_recvmsg, socket, &message, MSG_CMSG_CLOEXEC | flags);

    for (size_t i = 0; i < AR_MAX_ATTACHED; i++)
        fds[i] = -1;
    if (received >= 0 && message.msg_controllen && attached.header.cmsg_type == SCM_RIGHTS)
        memcpy(fds, attached.bytes + CMSG_LEN(0), attached.header.cmsg_len - CMSG_LEN(0));
    if (received < 0 || !(flags & MSG_PEEK) || !(message.msg_flags & MSG_CTRUNC) ||
        fds[AR_MAX_ATTACHED - 1] >= 0)
        return received;
    for (size_t i = 0; i < AR_MAX_ATTACHED; i++)
        ar_sys_close(fds[i]);
    errno = EMFILE;
    return -1;
}

ssize_t ar_socket_receive(int socket, void *data, size_t size, int fds[AR_MAX_ATTACHED])
{
    return receive(socket, data, size, fds, 0);
}

ssize_t ar_socket_peek(int socket, void *data, size_t size, int fds[AR_MAX_ATTACHED])
{
    return receive(socket, data, size, fds, MSG_PEEK);
}

void ar_socket_discard(int socket)
{
    char byte;

    /* A reset is reported once, ahead of the messages that are left. */
    if (ar_sys_read(socket, &byte, 1) < 0 && errno == ECONNRESET)
        ar_sys_read(socket, &byte, 1);
}

bool ar_socket_has_unread(int socket)
{
    int bytes = 0;

    syscall(SYS_ioctl, socket, SIOCOUTQ, &bytes);
    return bytes;
}
