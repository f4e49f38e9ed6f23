/* Non-blocking TCP sockets for the connection manager. */
#pragma once

#include <netdb.h>

#include "kit/common.h"

struct ar_tcp_name {
    char text[96];
};

/* The result is for freeaddrinfo(). */
int ar_tcp_resolve(const char *host, const char *service, bool passive,
                   struct addrinfo **addresses);

/* Copies a caller's IPv4 or IPv6 address. */
int ar_tcp_import_address(struct sockaddr_storage *copy, const struct sockaddr *address);

/*
 * These return a descriptor, for ar_unshared_fd_close(). An empty `interface`, or a `source` of
 * AF_UNSPEC, stands for any. A connect may still be under way: see ar_tcp_connect_result().
 */
int ar_tcp_listen(const char *host, const char *service, const char *interface, uint16_t *port);
int ar_tcp_connect(const struct sockaddr_storage *address, const struct sockaddr_storage *source);
int ar_tcp_accept(int listen_fd, struct sockaddr_storage *address); /* sets no message */

int ar_tcp_local_address(int fd, struct sockaddr_storage *address);
int ar_tcp_connect_result(int fd, const struct sockaddr_storage *address);

/* Such as "10.0.0.1 port 7471". */
struct ar_tcp_name ar_tcp_name(const struct sockaddr_storage *address);
