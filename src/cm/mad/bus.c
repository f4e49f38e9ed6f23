#include "cm/mad/bus.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/un.h>

#include "base/log.h"
#include "base/random.h"
#include "base/sys.h"
#include "base/versions.h"
#include "core/directory.h"
#include "core/gateway.h"

enum {
    TAG_COUNT = 1 << AR_CM_TAG_BITS,
    SOCKET_TYPE = SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC,
    FRAMES_PER_TURN = 16,
    /* Frames queued for a stopped process. A forwarded one may be dropped: its sender retries. */
    MAX_UNSENT = 1 << 18,
    MAX_UNSENT_FORWARDED = 1 << 12,
};

struct ar_cm_process {
    struct ar_cm_bus *bus;
    struct ar_cm_fd *socket;
    struct ar_list unsent;
    uint32_t unsent_count;
    uint32_t tag; /* if we made the connection */
};

struct unsent_frame {
    struct ar_list node;
    struct ar_cm_frame frame;
};

static socklen_t socket_name(uint32_t tag, struct sockaddr_un *name)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    const int length =
        snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "anyrdma/cm/%u", tag);
    return (socklen_t)offsetof(struct sockaddr_un, sun_path) + 1 + (socklen_t)length;
}

static bool is_same_user(int fd)
{
    struct ucred credentials;
    socklen_t length = sizeof(credentials);

    return syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &credentials, &length) == 0 &&
           credentials.uid == geteuid();
}

/* False if the socket is full. Any other failure means a hang-up, which the watch will see. */
static bool try_send(const struct ar_cm_process *process, const struct ar_cm_frame *frame)
{
    const long sent = syscall(SYS_sendto, process->socket->watch.fd, frame, sizeof(*frame),
                              MSG_NOSIGNAL, NULL, 0);

    return sent >= 0 || errno != EAGAIN;
}

void ar_cm_bus_send(struct ar_cm_process *process, struct ar_cm_frame *frame)
{
    frame->version = ar_versions.cm;
    if ((!process->unsent_count && try_send(process, frame)) ||
        process->unsent_count >= (frame->forwarded ? MAX_UNSENT_FORWARDED : MAX_UNSENT))
        return;

    struct unsent_frame *unsent = malloc(sizeof(*unsent));
    if (!unsent)
        return;
    unsent->frame = *frame;
    ar_list_append(&process->unsent, &unsent->node);
    if (process->unsent_count++ == 0)
        ar_cm_fd_watch(process->socket, EPOLLIN | EPOLLOUT);
}

static void send_unsent(struct ar_cm_process *process)
{
    ar_list_for_each(struct unsent_frame, unsent, &process->unsent, node) {
        if (!try_send(process, &unsent->frame))
            return;
        ar_list_remove(&unsent->node);
        free(unsent);
        process->unsent_count--;
    }
    ar_cm_fd_watch(process->socket, EPOLLIN);
}

/* False if the peer is gone. */
static bool receive_frames(struct ar_cm_process *process)
{
    struct ar_cm_frame frames[FRAMES_PER_TURN];
    struct iovec vectors[FRAMES_PER_TURN];
    struct mmsghdr headers[FRAMES_PER_TURN];

    for (size_t i = 0; i < FRAMES_PER_TURN; i++) {
        vectors[i] = (struct iovec){&frames[i], sizeof(frames[i])};
        headers[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &vectors[i], .msg_iovlen = 1}};
    }
    const long count =
        syscall(SYS_recvmmsg, process->socket->watch.fd, headers, FRAMES_PER_TURN, 0, NULL);
    /* A peer that died with unread messages causes a reset, ahead of what it had still sent. */
    if (count < 0)
        return errno == EAGAIN || errno == EINTR || errno == ECONNRESET;
    for (long i = 0; i < count; i++) {
        if (headers[i].msg_len == 0)
            return false;
        if (headers[i].msg_len >= sizeof(frames[i].version) &&
            frames[i].version != ar_versions.cm) {
            ar_explain("rdma_cm: the peer " AR_OTHER_RELEASE, frames[i].version, ar_versions.cm);
            try_send(process, &(struct ar_cm_frame){.version = ar_versions.cm}); /* tell it */
            return false;
        }
        if (headers[i].msg_len != sizeof(frames[i]))
            return false;
        process->bus->receive(process->bus, process, &frames[i]);
    }
    return true;
}

static void serve_process(void *context, uint32_t events)
{
    struct ar_cm_process *process = context;
    struct ar_cm_bus *bus = process->bus;

    if (events & EPOLLOUT)
        send_unsent(process);
    if (receive_frames(process))
        return;
    bus->process_gone(bus->context, process);
    if (bus->by_tag[process->tag] == process)
        bus->by_tag[process->tag] = NULL;
    ar_cm_fd_close(process->socket);
    ar_list_for_each(struct unsent_frame, unsent, &process->unsent, node)
        free(unsent);
    free(process);
}

static void *close_and_fail(int fd, int error)
{
    ar_sys_close(fd);
    errno = error;
    return NULL;
}

/* Takes over `fd`. NULL and errno on failure. */
static struct ar_cm_process *add_process(struct ar_cm_bus *bus, int fd, uint32_t tag)
{
    if (!is_same_user(fd))
        return close_and_fail(fd, EACCES);
    struct ar_cm_process *process = malloc(sizeof(*process));
    if (!process)
        return close_and_fail(fd, ENOMEM);
    *process = (struct ar_cm_process){bus, .unsent = AR_LIST_INIT(process->unsent), .tag = tag};
    if ((process->socket = ar_cm_fd_open(bus->loop, fd, EPOLLIN, serve_process, process)))
        return process;
    free(process);
    return NULL;
}

struct ar_cm_process *ar_cm_bus_reach(struct ar_cm_bus *bus, uint32_t tag)
{
    struct sockaddr_un name;

    if (bus->by_tag[tag])
        return bus->by_tag[tag];
    if (ar_gateway) {
        errno = ECONNREFUSED;
        return NULL;
    }
    const int fd = (int)syscall(SYS_socket, AF_UNIX, SOCKET_TYPE, 0);
    if (fd < 0 || ar_sys_connect(fd, &name, socket_name(tag, &name)) != 0)
        return close_and_fail(fd, errno);
    return bus->by_tag[tag] = add_process(bus, fd, tag);
}

static void resume_accepting(void *listen_socket)
{
    ar_cm_fd_watch(listen_socket, EPOLLIN);
}

static void accept_process(void *context, uint32_t events)
{
    struct ar_cm_bus *bus = context;
    const int fd = (int)syscall(SYS_accept4, bus->listen_socket->watch.fd, NULL, NULL,
                                SOCK_NONBLOCK | SOCK_CLOEXEC);

    (void)events;
    if (fd >= 0) {
        add_process(bus, fd, AR_CM_NOBODY);
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        /* The socket stays ready, so looking again at once would spin. */
        ar_explain("rdma_cm: a connection request has to wait: %m");
        ar_cm_fd_watch(bus->listen_socket, 0);
        ar_cm_timer_start(&bus->resume_accepting, ar_now_ns() + AR_SECOND / 2);
    }
}

/* Returns AR_CM_NOBODY and errno on failure. */
static uint32_t bind_free_tag(int fd)
{
    const uint32_t first = (uint32_t)(ar_random() % TAG_COUNT);
    struct sockaddr_un name;

    for (uint32_t i = 0; i < TAG_COUNT - 1; i++) {
        const uint32_t tag = 1 + (first + i) % (TAG_COUNT - 1);

        if (syscall(SYS_bind, fd, &name, socket_name(tag, &name)) == 0)
            return tag;
        if (errno != EADDRINUSE)
            break;
    }
    return AR_CM_NOBODY;
}

int ar_cm_bus_start(struct ar_cm_bus *bus)
{
    /* A gateway carries every message, and tells of every death. */
    if (ar_gateway)
        bus->tag = ar_published.block;
    if (bus->tag)
        return 0;

    const int fd = (int)syscall(SYS_socket, AF_UNIX, SOCKET_TYPE, 0);
    const uint32_t tag = fd < 0 ? AR_CM_NOBODY : bind_free_tag(fd);
    bus->listen_socket = tag && syscall(SYS_listen, fd, TAG_COUNT) == 0
                             ? ar_cm_fd_open(bus->loop, fd, EPOLLIN, accept_process, bus)
                             : close_and_fail(fd, errno);
    const int error = bus->listen_socket ? 0 : errno;
    if (error == EADDRINUSE)
        return ar_refuse(EBUSY, "rdma_cm: all %d of its socket names are in use", TAG_COUNT - 1);
    if (error)
        return ar_refuse(error, "rdma_cm: cannot open its socket: %s", strerror(error));
    bus->resume_accepting =
        (struct ar_cm_timer){.loop = bus->loop, resume_accepting, bus->listen_socket};
    bus->tag = tag;
    return 0;
}
