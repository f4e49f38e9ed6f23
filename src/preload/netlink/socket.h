/*
 * What a program gets for a NETLINK_RDMA socket: one end of a pair of datagram sockets. Replies
 * wait there as in a real one, so read, poll and MSG_PEEK need no hook. The end is shut for
 * sending, so the kernel refuses each request, and a hook looks here only after a call has failed.
 */
#pragma once

#include <sys/types.h>

#include "base/compiler.h"

struct ar_netlink_file {
    int fd;
    dev_t device;
    ino_t inode;
};

struct ar_netlink_socket {
    struct ar_netlink_socket *next;
    _Atomic int state;
    pid_t owner;
    struct ar_netlink_file program_end; /* `fd` is one of the program's descriptors for it */
    struct ar_netlink_file kernel_end;
    _Atomic uint32_t port; /* 0 until it is bound */
    _Atomic bool caps_acks;
};

extern _Atomic uint32_t ar_netlink_socket_count;

static inline bool ar_netlink_is_in_use(void)
{
    return ar_unlikely(ar_load_relaxed(&ar_netlink_socket_count));
}

/* `flags` are SOCK_CLOEXEC and SOCK_NONBLOCK. Returns the program's end, or -1 and errno. */
int ar_netlink_socket_open(int flags);

/* NULL for any other descriptor. Keeps errno. */
struct ar_netlink_socket *ar_netlink_socket_find(int fd);

/* Before the program closes these descriptors, which need not be sockets. Keeps errno. */
void ar_netlink_socket_close(unsigned int first, unsigned int last);

/* Binds it unless it is bound, to any port for 0. Returns the port that it has. */
uint32_t ar_netlink_socket_bind(struct ar_netlink_socket *socket, uint32_t port);
