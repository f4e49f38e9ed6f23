/* Takes the requests that a program sends to NETLINK_RDMA, and decides who answers each. */
#pragma once

#include <errno.h>
#include <sys/uio.h>

#include "preload/netlink/socket.h"

/* Whether a send with this result, and errno, may have been on a socket of ours. */
static inline bool ar_netlink_may_be_request(ssize_t result)
{
    return ar_unlikely(result < 0) && errno == EPIPE && ar_netlink_is_in_use();
}

/*
 * Answers the requests, and returns as sendmsg() does, with `saved_errno` after a success. If `fd`
 * is no socket of ours, -1 with errno as it was.
 */
ssize_t ar_netlink_send(int fd, const struct iovec *parts, size_t part_count, int saved_errno);
