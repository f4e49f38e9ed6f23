#include "kit/tcp.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kit/fork.h"

static socklen_t length_of(const struct sockaddr_storage *address)
{
    return address->ss_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof(value));
}

/* Keep-alives notice a dead host within 30 s. Accepted sockets inherit the options. */
static int open_socket(int family)
{
    const int fd = ar_unshared_fd(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

    if (fd < 0)
        return ar_fail_system(errno, "this process cannot create a socket");
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 10);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 5);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 4);
    return fd;
}

struct ar_tcp_name ar_tcp_name(const struct sockaddr_storage *address)
{
    struct ar_tcp_name name;
    char host[64] = "?";
    char service[8] = "?";

    getnameinfo((const struct sockaddr *)address, length_of(address), host, sizeof(host), service,
                sizeof(service), NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(name.text, sizeof(name.text), "%s port %s", host, service);
    return name;
}

int ar_tcp_resolve(const char *host, const char *service, bool passive, struct addrinfo **addresses)
{
    const struct addrinfo hints = {.ai_flags = passive ? AI_PASSIVE : 0,
                                   .ai_socktype = SOCK_STREAM};

    if (!service || !*service || (!host && !passive))
        return ar_fail(EINVAL, "a %s is needed", service && *service ? "host" : "TCP port");
    /* getaddrinfo would keep the low 16 bits. */
    if (strtoull(service, NULL, 10) > UINT16_MAX)
        return ar_fail(EINVAL, "%s is not a TCP port: they end at 65535", service);

    const int status = getaddrinfo(host, service, &hints, addresses);

    if (!status)
        return 0;
    *addresses = NULL;
    if (status == EAI_SYSTEM || status == EAI_MEMORY)
        return ar_fail_system(status == EAI_MEMORY ? ENOMEM : errno, "cannot resolve an address");
    return ar_fail(ENXIO, "cannot resolve %s port %s: %s", host ? host : "*", service,
                   gai_strerror(status));
}

int ar_tcp_import_address(struct sockaddr_storage *copy, const struct sockaddr *address)
{
    if (address->sa_family != AF_INET && address->sa_family != AF_INET6)
        return ar_fail(EINVAL, "the source address is neither IPv4 nor IPv6");
    copy->ss_family = address->sa_family;
    memcpy(copy, address, length_of(copy));
    return 0;
}

int ar_tcp_local_address(int fd, struct sockaddr_storage *address)
{
    if (getsockname(fd, (struct sockaddr *)address, &(socklen_t){sizeof(*address)}))
        return ar_fail_system(errno, "cannot read a socket's address");
    return 0;
}

static int listen_on(const struct addrinfo *address, const char *interface, uint16_t *port)
{
    struct sockaddr_in6 bound = {0}; /* IPv4 has its port in the same place */
    const int fd = open_socket(address->ai_family);

    if (fd < 0)
        return fd;
    if (*interface && setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface, strlen(interface))) {
        const int status = ar_fail_system(errno, "cannot listen on interface %s", interface);

        ar_unshared_fd_close(fd);
        return status;
    }
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address->ai_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(fd, address->ai_addr, address->ai_addrlen) || listen(fd, SOMAXCONN) ||
        getsockname(fd, (struct sockaddr *)&bound, &(socklen_t){sizeof(bound)})) {
        const int error = errno;

        ar_unshared_fd_close(fd);
        return ar_fail_system(error, "cannot listen on %s",
                              ar_tcp_name((const void *)address->ai_addr).text);
    }
    *port = ntohs(bound.sin6_port);
    return fd;
}

int ar_tcp_listen(const char *host, const char *service, const char *interface, uint16_t *port)
{
    struct addrinfo *addresses;
    int result = ar_tcp_resolve(host, service, true, &addresses);

    if (result)
        return result;
    result = -EAFNOSUPPORT;
    /* The IPv6 wildcard serves both families. */
    for (const struct addrinfo *at = addresses; at && !host; at = at->ai_next) {
        if (at->ai_family == AF_INET6)
            result = listen_on(at, interface, port);
    }
    for (const struct addrinfo *at = addresses;
         at && (result == -EAFNOSUPPORT || result == -EADDRNOTAVAIL); at = at->ai_next)
        result = listen_on(at, interface, port);
    freeaddrinfo(addresses);
    return result;
}

int ar_tcp_accept(int listen_fd, struct sockaddr_storage *address)
{
    const int fd =
        ar_unshared_fd(accept4(listen_fd, (struct sockaddr *)address,
                               &(socklen_t){sizeof(*address)}, SOCK_NONBLOCK | SOCK_CLOEXEC));

    return fd < 0 ? ar_negative(-errno) : fd;
}

static int fail_to_connect(int error, const struct sockaddr_storage *address)
{
    if (error == EADDRNOTAVAIL)
        return ar_fail(EADDRNOTAVAIL,
                       "this host has no free address and TCP port from which to reach %s",
                       ar_tcp_name(address).text);
    return ar_fail_system(error, "cannot connect to %s", ar_tcp_name(address).text);
}

static int bind_source(int fd, const struct sockaddr_storage *source)
{
    /* With the port left to connect, it need be unique only for each destination. */
    set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (!bind(fd, (const struct sockaddr *)source, length_of(source)))
        return 0;

    const int error = errno;

    return ar_fail_system(error, "cannot use the source address %s", ar_tcp_name(source).text);
}

int ar_tcp_connect(const struct sockaddr_storage *address, const struct sockaddr_storage *source)
{
    const int fd = open_socket(address->ss_family);

    if (fd < 0)
        return fd;

    int status = source->ss_family == AF_UNSPEC ? 0 : bind_source(fd, source);

    if (!status && connect(fd, (const struct sockaddr *)address, length_of(address)) &&
        errno != EINPROGRESS)
        status = fail_to_connect(errno, address);
    if (status)
        ar_unshared_fd_close(fd);
    return status ? status : fd;
}

int ar_tcp_connect_result(int fd, const struct sockaddr_storage *address)
{
    int error = 0;

    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)}))
        error = errno;
    return error ? fail_to_connect(error, address) : 0;
}
