#include "proxy/adapter/multicast.h"

#include <errno.h>
#include <sys/epoll.h>

#include "base/clock.h"

#define RETRY_NS (10 * AR_SECOND) /* each failure is logged */

static int open_socket(struct ar_multicast *multicast)
{
    return multicast->udp ? 0 : ar_udp_open(&multicast->config, &multicast->udp);
}

void ar_multicast_send(struct ar_multicast *multicast, const struct ar_address *address,
                       const struct ar_frame *frames, size_t count)
{
    if (!multicast->udp && ar_now_ns() >= multicast->next_try_ns && open_socket(multicast))
        multicast->next_try_ns = ar_now_ns() + RETRY_NS;
    if (multicast->udp)
        multicast->udp->send(multicast->udp, address, frames, count);
    else
        multicast->config.dropped(multicast->config.owner, AR_UDP_UNSENT, count);
}

/* Anybody can send to the socket, and only a group's packets may come in by it. */
size_t ar_multicast_receive(struct ar_multicast *multicast, const struct ar_inbound **packets)
{
    const struct ar_inbound *all;
    const size_t arrived = multicast->groups ? multicast->udp->receive(multicast->udp, &all) : 0;
    size_t count = 0;

    for (size_t i = 0; i < arrived; i++)
        if (ar_gid_is_multicast(&all[i].address->dgid))
            multicast->packets[count++] = all[i];
    if (count < arrived)
        multicast->config.dropped(multicast->config.owner, AR_UDP_MALFORMED, arrived - count);
    *packets = multicast->packets;
    return count;
}

int ar_multicast_subscribe(struct ar_multicast *multicast, const union ibv_gid *group,
                           uint32_t ifindex, bool member)
{
    struct epoll_event event = {.events = EPOLLIN};
    int error = open_socket(multicast);

    if (error)
        return error;
    if (!multicast->groups &&
        epoll_ctl(multicast->epoll_fd, EPOLL_CTL_ADD, multicast->udp->fd, &event))
        return errno;
    error = multicast->udp->subscribe(multicast->udp, group, ifindex, member);
    if (member)
        multicast->groups += !error;
    else
        multicast->groups--;
    if (!multicast->groups)
        epoll_ctl(multicast->epoll_fd, EPOLL_CTL_DEL, multicast->udp->fd, NULL);
    return error;
}

void ar_multicast_close(struct ar_multicast *multicast)
{
    if (multicast->udp)
        multicast->udp->close(multicast->udp);
}
