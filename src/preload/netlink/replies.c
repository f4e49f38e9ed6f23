#include "preload/netlink/replies.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "base/sys.h"

struct backlog {
    int fd;
    char *memory;
    struct ar_nl_span rest;
};

/* The parts of a dump share datagrams. Any other message has its own. */
static size_t next_datagram_size(struct ar_nl_span messages)
{
    struct ar_nl_span rest = messages;
    struct ar_nl_span payload;
    struct nlmsghdr header;
    size_t size = 0;

    while (ar_nl_next_message(&rest, &header, &payload)) {
        const bool is_part = header.nlmsg_flags & NLM_F_MULTI;

        if (size && (!is_part || messages.size - rest.size > AR_NETLINK_DATAGRAM_BYTES))
            break;
        size = messages.size - rest.size;
        if (!is_part || header.nlmsg_type == NLMSG_DONE)
            break;
    }
    return size;
}

/* Returns 0 once all is sent, EAGAIN while the socket is full, or another errno value. */
static int send_some(struct backlog *backlog)
{
    for (size_t size; (size = next_datagram_size(backlog->rest));) {
        struct iovec datagram = {(void *)backlog->rest.data, size};

        if (ar_sys_sendmsg(backlog->fd, &(struct msghdr){.msg_iov = &datagram, .msg_iovlen = 1},
                           MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
            return errno;
        backlog->rest.data += size;
        backlog->rest.size -= size;
    }
    return 0;
}

/* Ends early if the program closes its socket. */
static void *feed(void *argument)
{
    struct backlog *backlog = argument;

    while (send_some(backlog) == EAGAIN)
        poll(&(struct pollfd){.fd = backlog->fd, .events = POLLOUT}, 1, -1);
    ar_sys_close(backlog->fd);
    free(backlog->memory);
    free(backlog);
    return NULL;
}

/* Linux goes on with a long dump at each read. Here a thread does, so that reads need no hook. */
static bool start_feeding(const struct backlog *backlog)
{
    struct backlog *copy = malloc(sizeof(*copy));
    pthread_t thread;
    sigset_t all;
    sigset_t before;

    if (!copy)
        return false;
    *copy = *backlog;
    copy->fd = ar_own_fd(fcntl(backlog->fd, F_DUPFD_CLOEXEC, 0));
    sigfillset(&all);
    ar_sys_sigmask(SIG_SETMASK, &all, &before);
    const bool has_started = copy->fd >= 0 && pthread_create(&thread, NULL, feed, copy) == 0;
    ar_sys_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started) {
        pthread_detach(thread);
    } else {
        ar_sys_close(copy->fd);
        free(copy);
    }
    return has_started;
}

int ar_netlink_deliver(int kernel_end, struct ar_nl_buffer *messages)
{
    struct backlog backlog = {kernel_end, messages->data, {messages->data, messages->size}};
    const int error = messages->has_failed ? ENOMEM : send_some(&backlog);

    if (error == EAGAIN && start_feeding(&backlog))
        return 0;
    free(messages->data);
    return error ? ENOBUFS : 0;
}
