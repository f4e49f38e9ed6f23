#include "preload/netlink/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/descriptors.h"
#include "base/sys.h"

enum {
    FREE,
    CHANGING,
    OPEN
};

/* Records are reused and never freed, so that a hook needs no lock, even in a signal handler. */
static struct ar_netlink_socket *_Atomic sockets;
_Atomic uint32_t ar_netlink_socket_count;

static bool claim(struct ar_netlink_socket *socket, int state)
{
    return atomic_compare_exchange_strong(&socket->state, &state, CHANGING);
}

static struct ar_netlink_socket *claim_record(void)
{
    struct ar_netlink_socket *socket;

    for (socket = sockets; socket; socket = socket->next)
        if (claim(socket, FREE))
            return socket;
    if (!(socket = malloc(sizeof(*socket))))
        return NULL;
    *socket = (struct ar_netlink_socket){.next = sockets, .state = CHANGING};
    while (!atomic_compare_exchange_weak(&sockets, &socket->next, socket))
        continue;
    return socket;
}

static struct ar_netlink_file file_of(int fd)
{
    struct stat status = {0};

    fstat(fd, &status);
    return (struct ar_netlink_file){fd, status.st_dev, status.st_ino};
}

static bool is_file(int fd, const struct ar_netlink_file *file)
{
    return ar_descriptor_is_file(fd, file->device, file->inode);
}

int ar_netlink_socket_open(int flags)
{
    struct ar_netlink_socket *socket = claim_record();
    int ends[2] = {-1, -1};

    if (!socket)
        return -1;
    /* Public, so that a forked child can go on using the socket. */
    const int kernel_end = ar_own_public_fd(
        socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | flags, 0, ends) ? -1 : ends[1]);
    if (kernel_end < 0) {
        socket->state = FREE;
        return -1;
    }
    shutdown(ends[0], SHUT_WR);
    fcntl(ends[0], F_SETFD, flags & SOCK_CLOEXEC ? FD_CLOEXEC : 0);
    socket->owner = getpid();
    socket->program_end = file_of(ends[0]);
    socket->kernel_end = file_of(kernel_end);
    socket->port = 0;
    socket->caps_acks = false;
    socket->state = OPEN;
    ar_netlink_socket_count++;
    return ends[0];
}

struct ar_netlink_socket *ar_netlink_socket_find(int fd)
{
    if (!ar_netlink_is_in_use())
        return NULL;

    const int saved_errno = errno;
    const struct ar_netlink_file file = file_of(fd);
    struct ar_netlink_socket *socket = sockets;

    while (socket && (socket->state != OPEN || socket->program_end.inode != file.inode ||
                      socket->program_end.device != file.device))
        socket = socket->next;
    /* A forked child may have closed the other end. */
    if (socket && !is_file(socket->kernel_end.fd, &socket->kernel_end))
        socket = NULL;
    errno = saved_errno;
    return socket;
}

struct closing {
    unsigned int first;
    unsigned int last;
    const struct ar_netlink_file *file;
};

static bool is_closing(const struct closing *closing, int fd)
{
    return (unsigned int)fd >= closing->first && (unsigned int)fd <= closing->last;
}

static bool is_lasting_copy(int fd, const void *argument)
{
    const struct closing *closing = argument;

    return !is_closing(closing, fd) && is_file(fd, closing->file);
}

void ar_netlink_socket_close(unsigned int first, unsigned int last)
{
    const int saved_errno = errno;

    for (struct ar_netlink_socket *socket = sockets; socket; socket = socket->next) {
        const struct closing closing = {first, last, &socket->program_end};

        /* A child of vfork shares our memory, but not our descriptors. */
        if (socket->state != OPEN || !is_closing(&closing, socket->program_end.fd) ||
            socket->owner != getpid())
            continue;
        socket->program_end.fd = ar_descriptor_find(is_lasting_copy, &closing);
        if (socket->program_end.fd < 0 && claim(socket, OPEN)) {
            ar_sys_close(socket->kernel_end.fd);
            ar_netlink_socket_count--;
            socket->state = FREE;
        }
    }
    errno = saved_errno;
}

uint32_t ar_netlink_socket_bind(struct ar_netlink_socket *socket, uint32_t port)
{
    atomic_compare_exchange_strong(&socket->port, &(uint32_t){0}, port ?: (uint32_t)getpid());
    return socket->port;
}
