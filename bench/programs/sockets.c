/* What plain sockets do between two hosts: the floors that the RoCE link is compared with. */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench.h"

enum {
    PING_BYTES = 8,
    STREAM_BYTES = 64 * 1024,
    ROCE_PING_BYTES = 24,
    ROCE_ACK_BYTES = 20,
    ROCE_HEADER_BYTES = 12,
    ROCE_PAYLOAD_BYTES = 4096, /* the most, even at an MTU of 9000 */
    ROCE_PACKET_BYTES = ROCE_HEADER_BYTES + ROCE_PAYLOAD_BYTES + 4,
    BURST_PACKETS = 15, /* as many as one system call takes */
    BURST_BYTES = BURST_PACKETS * ROCE_PACKET_BYTES,
    SOCKET_BUFFER_BYTES = 1024 * 1024,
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

static ssize_t spin_for(int fd, void *buffer, size_t bytes)
{
    ssize_t length;

    while ((length = recv(fd, buffer, bytes, MSG_DONTWAIT)) < 0)
        BENCH_CHECK(errno == EAGAIN);
    return length;
}

static ssize_t spin_for_datagram(const struct link *link)
{
    return spin_for(link->fd, link->buffer, PING_BYTES);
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

/* The system calls that RoCE needs, with no protocol behind them. */
struct roce_link {
    int fd;
    struct sockaddr_in peer;
    struct in_pktinfo source;
    char bytes[ROCE_PING_BYTES + ROCE_ACK_BYTES];
    _Alignas(struct cmsghdr) char control[128];
};

/* Unconnected, or the IP identification, which the ICRC covers, could not be known. */
static struct roce_link roce_beside(int stream)
{
    static const int options[][3] = {
        {IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO},
        {IPPROTO_IP, IP_PKTINFO, 1},
        {IPPROTO_IP, IP_RECVTOS, 1},
        {IPPROTO_IP, IP_RECVTTL, 1},
        {IPPROTO_UDP, UDP_GRO, 1},
        {IPPROTO_UDP, UDP_SEGMENT, ROCE_PING_BYTES},
    };
    struct roce_link link = {.fd = socket(AF_INET, SOCK_DGRAM, 0)};
    struct sockaddr_in address = {0};
    socklen_t length = sizeof(address);

    for (size_t i = 0; i < sizeof(options) / sizeof(*options); i++)
        BENCH_CHECK(
            !setsockopt(link.fd, options[i][0], options[i][1], &options[i][2], sizeof(int)));
    BENCH_CHECK(getsockname(stream, (void *)&address, &length) == 0);
    BENCH_CHECK(bind(link.fd, (void *)&address, length) == 0);
    BENCH_CHECK(getpeername(stream, (void *)&link.peer, &length) == 0);
    BENCH_CHECK(write(stream, "", 1) == 1 && read(stream, link.bytes, 1) == 1);
    link.source.ipi_spec_dst = address.sin_addr;
    return link;
}

/* A message, and the acknowledgement of the last one as a second packet. */
static void roce_send(struct roce_link *link, size_t length)
{
    struct iovec vector = {link->bytes, length};
    const struct msghdr message = {&link->peer,
                                   sizeof(link->peer),
                                   &vector,
                                   1,
                                   link->control,
                                   CMSG_SPACE(sizeof(link->source)),
                                   0};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);

    *header = (struct cmsghdr){CMSG_LEN(sizeof(link->source)), IPPROTO_IP, IP_PKTINFO};
    memcpy(CMSG_DATA(header), &link->source, sizeof(link->source));
    BENCH_CHECK(sendmsg(link->fd, &message, 0) == (ssize_t)length);
}

static ssize_t roce_spin(struct roce_link *link)
{
    struct sockaddr_in sender;
    struct iovec vector = {link->bytes, sizeof(link->bytes)};
    struct msghdr message = {&sender,       sizeof(sender),        &vector, 1,
                             link->control, sizeof(link->control), 0};
    ssize_t length;

    while ((length = recvmsg(link->fd, &message, MSG_DONTWAIT)) < 0)
        BENCH_CHECK(errno == EAGAIN);
    return length;
}

static void roce_ping(void *argument)
{
    struct roce_link *link = argument;

    roce_send(link, sizeof(link->bytes));
    BENCH_CHECK(roce_spin(link) == sizeof(link->bytes));
}

static void run_roce_server(char **arguments)
{
    struct roce_link link = roce_beside(accept_client(arguments));

    while (roce_spin(&link) > 0)
        roce_send(&link, sizeof(link.bytes));
}

static void run_roce_client(char **arguments)
{
    struct roce_link link = roce_beside(connect_to_server(arguments));

    bench_print_message(bench_time_us(bench_duration_ns, roce_ping, &link) / 2, PING_BYTES);
    roce_send(&link, 0);
}

/* RoCE's largest packets in bursts, with segmentation offload, and with no headers or ICRC to
 * compute. Acknowledgements count packets, and keep the receiver's socket from overflowing. */
struct burst_link {
    struct roce_link roce;
    char *packets;
    uint64_t window, sent, acknowledged;
};

static struct burst_link bursts_beside(int stream)
{
    struct burst_link link = {.roce = roce_beside(stream),
                              .packets = bench_pages(BURST_BYTES, MAP_PRIVATE)};
    const int fd = link.roce.fd, packet_bytes = ROCE_PACKET_BYTES;
    int room = SOCKET_BUFFER_BYTES;
    socklen_t length = sizeof(room);

    BENCH_CHECK(!setsockopt(fd, IPPROTO_UDP, UDP_SEGMENT, &packet_bytes, sizeof(packet_bytes)));
    BENCH_CHECK(!setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &room, length) ||
                !setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &room, length));
    BENCH_CHECK(!getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &room, &length));
    /* Half of what the kernel reports is for its own bookkeeping. */
    link.window = (uint64_t)room / 2 / ROCE_PACKET_BYTES;
    BENCH_CHECK(link.window >= 2 * BURST_PACKETS);
    /* Both sockets are ready. */
    BENCH_CHECK(write(stream, "", 1) == 1 && read(stream, link.packets, 1) == 1);
    return link;
}

static void send_datagrams(const struct roce_link *link, const void *data, size_t bytes)
{
    BENCH_CHECK(sendto(link->fd, data, bytes, 0, (const void *)&link->peer, sizeof(link->peer)) ==
                (ssize_t)bytes);
}

static void send_burst(void *argument)
{
    struct burst_link *link = argument;

    while (link->sent + BURST_PACKETS - link->acknowledged > link->window)
        BENCH_CHECK(spin_for(link->roce.fd, &link->acknowledged, sizeof(link->acknowledged)) ==
                    sizeof(link->acknowledged));
    send_datagrams(&link->roce, link->packets, BURST_BYTES);
    link->sent += BURST_PACKETS;
}

static void run_burst_server(char **arguments)
{
    struct burst_link link = bursts_beside(accept_client(arguments));
    char *region = bench_pages(STREAM_BYTES, MAP_PRIVATE);
    uint64_t received = 0;
    ssize_t length;

    while ((length = spin_for(link.roce.fd, link.packets, BURST_BYTES)) > 0) {
        BENCH_CHECK(length % ROCE_PACKET_BYTES == 0);
        for (ssize_t offset = 0; offset < length; offset += ROCE_PACKET_BYTES)
            memcpy(region + received++ * ROCE_PAYLOAD_BYTES % STREAM_BYTES,
                   link.packets + offset + ROCE_HEADER_BYTES, ROCE_PAYLOAD_BYTES);
        if (received - link.acknowledged >= link.window / 4) {
            link.acknowledged = received;
            send_datagrams(&link.roce, &received, sizeof(received));
        }
    }
}

static void run_burst_client(char **arguments)
{
    struct burst_link link = bursts_beside(connect_to_server(arguments));

    bench_print_message(bench_time_us(bench_duration_ns, send_burst, &link),
                        BURST_PACKETS * ROCE_PAYLOAD_BYTES);
    send_datagrams(&link.roce, link.packets, 0);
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
        {"roce-server", 2, run_roce_server},
        {"roce-client", 2, run_roce_client},
        {"burst-server", 2, run_burst_server},
        {"burst-client", 2, run_burst_client},
        {"tcp-server", 2, run_tcp_server},
        {"tcp-client", 2, run_tcp_client},
        {0},
    };

    return bench_main(argc, argv, modes);
}
