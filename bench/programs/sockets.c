/* What plain sockets do between two hosts: the floors that the RoCE link is compared with. */
#include <arpa/inet.h>
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench.h"

enum {
    PING_BYTES = 8,
    STREAM_BYTES = 64 * 1024,
};

struct link {
    int fd;
    char *buffer;
};

static struct sockaddr_in address_of(char **arguments)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(bench_number(arguments[1]))};

    BENCH_CHECK(inet_pton(AF_INET, arguments[0], &address.sin_addr) == 1);
    return address;
}

static int accept_client(char **arguments)
{
    const struct sockaddr_in address = address_of(arguments);
    const int listener = socket(AF_INET, SOCK_STREAM, 0);

    BENCH_CHECK(bind(listener, (const void *)&address, sizeof(address)) == 0);
    BENCH_CHECK(listen(listener, 1) == 0);
    return accept(listener, NULL, NULL);
}

static int connect_to_server(char **arguments)
{
    const struct sockaddr_in address = address_of(arguments);
    const int fd = socket(AF_INET, SOCK_STREAM, 0);

    BENCH_CHECK(connect(fd, (const void *)&address, sizeof(address)) == 0);
    return fd;
}

/* A connected UDP socket with the addresses of a TCP connection, once the peer has one too. */
static struct link datagrams_beside(int stream)
{
    const struct link link = {socket(AF_INET, SOCK_DGRAM, 0), bench_pages(PING_BYTES, MAP_PRIVATE)};
    struct sockaddr_in address;
    socklen_t length = sizeof(address);

    BENCH_CHECK(getsockname(stream, (void *)&address, &length) == 0);
    BENCH_CHECK(bind(link.fd, (void *)&address, length) == 0);
    BENCH_CHECK(getpeername(stream, (void *)&address, &length) == 0);
    BENCH_CHECK(connect(link.fd, (void *)&address, length) == 0);
    BENCH_CHECK(write(stream, "", 1) == 1 && read(stream, link.buffer, 1) == 1);
    return link;
}

static ssize_t spin_for_datagram(const struct link *link)
{
    ssize_t length;

    while ((length = recv(link->fd, link->buffer, PING_BYTES, MSG_DONTWAIT)) < 0)
        BENCH_CHECK(errno == EAGAIN);
    return length;
}

static void ping(void *argument)
{
    const struct link *link = argument;

    BENCH_CHECK(send(link->fd, link->buffer, PING_BYTES, 0) == PING_BYTES);
    BENCH_CHECK(spin_for_datagram(link) == PING_BYTES);
}

static void run_udp_server(char **arguments)
{
    const struct link link = datagrams_beside(accept_client(arguments));

    while (spin_for_datagram(&link) > 0)
        BENCH_CHECK(send(link.fd, link.buffer, PING_BYTES, 0) == PING_BYTES);
}

static void run_udp_client(char **arguments)
{
    struct link link = datagrams_beside(connect_to_server(arguments));

    bench_print_message(bench_time_us(bench_duration_ns, ping, &link) / 2, PING_BYTES);
    BENCH_CHECK(send(link.fd, link.buffer, 0, 0) == 0);
}

static void pour(void *argument)
{
    const struct link *link = argument;

    BENCH_CHECK(write(link->fd, link->buffer, STREAM_BYTES) == STREAM_BYTES);
}

static void run_tcp_server(char **arguments)
{
    const struct link link = {accept_client(arguments), bench_pages(STREAM_BYTES, MAP_PRIVATE)};
    ssize_t length;

    while ((length = read(link.fd, link.buffer, STREAM_BYTES)) > 0)
        continue;
    BENCH_CHECK(length == 0);
}

static void run_tcp_client(char **arguments)
{
    struct link link = {connect_to_server(arguments), bench_pages(STREAM_BYTES, MAP_PRIVATE)};

    bench_print_message(bench_time_us(bench_duration_ns, pour, &link), STREAM_BYTES);
}

/* Each mode takes the server's address and port. */
int main(int argc, char **argv)
{
    static const struct bench_mode modes[] = {
        {"udp-server", 2, run_udp_server},
        {"udp-client", 2, run_udp_client},
        {"tcp-server", 2, run_tcp_server},
        {"tcp-client", 2, run_tcp_client},
        {0},
    };

    return bench_main(argc, argv, modes);
}
