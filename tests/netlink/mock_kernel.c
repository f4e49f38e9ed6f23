/* Preloaded behind anyrdma: NETLINK_RDMA is the Unix socket $MOCK_KERNEL, or without that absent.
 */
#include <errno.h>
#include <linux/netlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

int socket(int domain, int type, int protocol)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *path = getenv("MOCK_KERNEL");

    if (domain != AF_NETLINK || protocol != NETLINK_RDMA)
        return (int)syscall(SYS_socket, domain, type, protocol);
    if (!path) {
        errno = EPROTONOSUPPORT;
        return -1;
    }
    const int fd = (int)syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET, 0);
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    syscall(SYS_connect, fd, &address, sizeof(address));
    return fd;
}
