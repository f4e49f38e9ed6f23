/* Abstract Unix sockets, and messages with descriptors attached. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum {
    AR_MAX_ATTACHED = 2
};

/* Each returns a packet socket that the library owns (owned_fd.h), or -1 and errno. */
int ar_socket_bind(const char *name);
int ar_socket_connect(const char *name, bool blocking);

/* These wait only on a blocking socket. Unused `fds` are -1; a sender may pass NULL. */
bool ar_socket_send(int socket, const void *data, size_t size, const int fds[AR_MAX_ATTACHED]);
ssize_t ar_socket_receive(int socket, void *data, size_t size, int fds[AR_MAX_ATTACHED]);
