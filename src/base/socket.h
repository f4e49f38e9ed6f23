/* Unix sockets, and messages with descriptors attached. A name is abstract unless it starts with /.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/socket.h>

enum {
    AR_MAX_ATTACHED = 2
};

/* Each returns a packet socket that the library owns (owned_fd.h), or -1 and errno. */
int ar_socket_bind(const char *name);
int ar_socket_connect(const char *name, bool blocking);

/* Who is at the other end, as of its listen() or connect(). The user is -1 on failure. */
struct ucred ar_socket_peer(int socket);

/*
 * These wait only on a blocking socket. Unused `fds` are -1; a sender may pass NULL. The parts make
 * one message.
 */
bool ar_socket_send_parts(int socket, const struct iovec *parts, size_t part_count,
                          const int fds[AR_MAX_ATTACHED]);
bool ar_socket_send(int socket, const void *data, size_t size, const int fds[AR_MAX_ATTACHED]);
ssize_t ar_socket_receive(int socket, void *data, size_t size, int fds[AR_MAX_ATTACHED]);

/* Receives a copy of the next message. EMFILE if there is no room for all its descriptors. */
ssize_t ar_socket_peek(int socket, void *data, size_t size, int fds[AR_MAX_ATTACHED]);
void ar_socket_discard(int socket);

/* Whether the other end has yet to read something. */
bool ar_socket_has_unread(int socket);
