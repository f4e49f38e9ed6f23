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

/* These return a descriptor. A connect may still be under way: see ar_tcp_connect_result(). */
int ar_tcp_listen(const char *host, const char *service, uint16_t *port);
int ar_tcp_connect(const struct sockaddr_storage *address);

int ar_tcp_connect_result(int fd, const struct sockaddr_storage *address);

/* Such as "10.0.0.1 port 7471". */
struct ar_tcp_name ar_tcp_name(const struct sockaddr_storage *address);
