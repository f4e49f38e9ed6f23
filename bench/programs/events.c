/* A server and its clients, each side one thread that sleeps in epoll_wait. Every client has one
 * request under way. Each mode is a transport, and takes CLIENTS and BUSY_LOOPS.
 *
 * write:   as Valkey's RDMA transport works. A connection has a CQ and a non-blocking channel, and
 *          a message is a write with immediate to the next place in the peer's buffer.
 * send:    the same with sends, into one place.
 * tcp:     loopback TCP.
 * eventfd: the least that a wake-up through epoll needs, with the message in shared memory.
 *
 * Nothing is pinned, as in a real server: where a sleeper wakes is part of its cost. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdalign.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "endpoint.h"

enum {
    MOST_CLIENTS = 256,
    BUFFER_BYTES = 1024 * 1024, /* for each direction */
    DEPTH = 1024,
    SIGNAL_EVERY = DEPTH / 2,
    PATIENCE_MS = 20000,
};

struct message {
    alignas(64) uint64_t number;
    char rest[56];
};

/* Arrays of two are indexed by the side that receives: the server (0) or the clients (1). */
struct connection {
    int fds[2];
    uint64_t sent, received;
    struct message *mailboxes;
    struct bench_end end;
};

struct transport {
    void (*before_fork)(struct connection *);
    void (*after_fork)(struct connection *, int socket);
    void (*send)(struct connection *, const struct message *);
    /* Called when the descriptor is readable. Returns whether a message has come. */
    bool (*receive)(struct connection *, struct message *);
};

struct loop {
    const struct transport *transport;
    int epoll;
    uint64_t messages, counted;
};

static bool is_client;
static enum ibv_wr_opcode opcode;

static void rdma_open(struct connection *c, int socket)
{
    static struct ibv_pd *pd;

    if (!pd)
        pd = bench_open_device();

    struct ibv_comp_channel *channel = ibv_create_comp_channel(pd->context);
    void *buffers = bench_pages(2 * BUFFER_BYTES, MAP_PRIVATE);

    BENCH_CHECK(channel && fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0);
    c->fds[is_client] = channel->fd;
    c->end = (struct bench_end){.pd = pd,
                                .cq = ibv_create_cq(pd->context, 2 * DEPTH, NULL, channel, 0),
                                .mr = ibv_reg_mr(pd, buffers, 2 * BUFFER_BYTES, FULL_ACCESS)};
    BENCH_CHECK(c->end.cq && c->end.mr && ibv_req_notify_cq(c->end.cq, 0) == 0);
    bench_connect_over(&c->end, DEPTH, socket);
    for (int i = 0; i < DEPTH; i++)
        bench_post_receive(&c->end, sizeof(struct message));
}

/* With one message under way, the buffer's start is free again when its end is reached. */
static size_t place_of(uint64_t number)
{
    return opcode == IBV_WR_SEND ? 0 : number * sizeof(struct message) % BUFFER_BYTES;
}

static void rdma_send(struct connection *c, const struct message *message)
{
    char *from = (char *)c->end.mr->addr + BUFFER_BYTES + place_of(c->sent);
    struct ibv_sge sge = {(uintptr_t)from, sizeof(*message), c->end.mr->lkey};
    const unsigned flags = (c->sent + 1) % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED;
    struct ibv_send_wr request = bench_request(&c->end, opcode, &sge, flags), *bad;

    memcpy(from, message, sizeof(*message));
    request.imm_data = htonl(sizeof(*message));
    request.wr.rdma.remote_addr += place_of(c->sent);
    BENCH_CHECK(ibv_post_send(c->end.qp, &request, &bad) == 0);
}

static bool rdma_receive(struct connection *c, struct message *message)
{
    struct ibv_wc completion;
    struct ibv_cq *cq;
    void *context;
    bool came = false;

    if (ibv_get_cq_event(c->end.cq->channel, &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
        BENCH_CHECK(ibv_req_notify_cq(cq, 0) == 0);
    } else {
        BENCH_CHECK(errno == EAGAIN);
    }
    while (bench_poll(&c->end, &completion, 1) == 1) {
        if (!(completion.opcode & IBV_WC_RECV))
            continue;
        BENCH_CHECK(!came && completion.byte_len == sizeof(*message));
        memcpy(message, (char *)c->end.mr->addr + place_of(c->received), sizeof(*message));
        bench_post_receive(&c->end, sizeof(*message));
        came = true;
    }
    return came;
}

static void tcp_open(struct connection *c)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof(address);
    const int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;

    BENCH_CHECK(bind(listener, (void *)&address, length) == 0 && listen(listener, 1) == 0);
    BENCH_CHECK(getsockname(listener, (void *)&address, &length) == 0);
    c->fds[1] = socket(AF_INET, SOCK_STREAM, 0);
    BENCH_CHECK(connect(c->fds[1], (void *)&address, length) == 0);
    c->fds[0] = accept(listener, NULL, NULL);
    close(listener);
    for (int side = 0; side < 2; side++)
        BENCH_CHECK(setsockopt(c->fds[side], IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) == 0);
}

static void tcp_send(struct connection *c, const struct message *message)
{
    BENCH_CHECK(write(c->fds[is_client], message, sizeof(*message)) == sizeof(*message));
}

static bool tcp_receive(struct connection *c, struct message *message)
{
    BENCH_CHECK(read(c->fds[is_client], message, sizeof(*message)) == sizeof(*message));
    return true;
}

static void bare_open(struct connection *c)
{
    c->mailboxes = bench_pages(2 * sizeof(*c->mailboxes), MAP_SHARED);
    for (int side = 0; side < 2; side++)
        c->fds[side] = eventfd(0, EFD_NONBLOCK);
}

static void bare_send(struct connection *c, const struct message *message)
{
    c->mailboxes[!is_client] = *message;
    BENCH_CHECK(eventfd_write(c->fds[!is_client], 1) == 0);
}

static bool bare_receive(struct connection *c, struct message *message)
{
    eventfd_t count;

    BENCH_CHECK(eventfd_read(c->fds[is_client], &count) == 0);
    *message = c->mailboxes[is_client];
    return true;
}

static void send_next(const struct loop *loop, struct connection *c)
{
    /* From 1, so that memory which no message has reached is not taken for the first. */
    loop->transport->send(c, &(struct message){.number = c->sent + 1});
    c->sent++;
}

/* Either side answers each message with the next: a response, or a new request. */
static void handle_events(struct loop *loop)
{
    struct epoll_event events[MOST_CLIENTS];
    const int count = epoll_wait(loop->epoll, events, MOST_CLIENTS, PATIENCE_MS);

    BENCH_CHECK(count > 0 || (count < 0 && errno == EINTR));
    for (int i = 0; i < count; i++) {
        struct connection *c = events[i].data.ptr;
        struct message message;

        if (!loop->transport->receive(c, &message))
            continue;
        BENCH_CHECK(message.number == ++c->received);
        send_next(loop, c);
        loop->messages++;
    }
}

static void await_response(void *argument)
{
    struct loop *loop = argument;

    while (loop->messages == loop->counted)
        handle_events(loop);
    loop->counted++;
}

static void run(char **arguments, const struct transport *transport)
{
    static struct connection connections[MOST_CLIENTS];
    const size_t clients = bench_number(arguments[0]);
    pid_t server;

    BENCH_CHECK(clients > 0 && clients <= MOST_CLIENTS);
    for (size_t i = 0; transport->before_fork && i < clients; i++)
        transport->before_fork(&connections[i]);

    const int socket = bench_fork_with_socket(&server);
    struct loop loop = {.transport = transport, .epoll = epoll_create1(0)};

    is_client = server != 0;
    if (is_client)
        bench_start_busy_loops(bench_number(arguments[1]));
    for (struct connection *c = connections; c < connections + clients; c++) {
        struct epoll_event event = {.events = EPOLLIN, .data.ptr = c};

        if (transport->after_fork)
            transport->after_fork(c, socket);
        BENCH_CHECK(epoll_ctl(loop.epoll, EPOLL_CTL_ADD, c->fds[is_client], &event) == 0);
    }
    bench_meet(socket);
    while (!is_client)
        handle_events(&loop);
    for (size_t i = 0; i < clients; i++)
        send_next(&loop, &connections[i]);
    bench_print_requests(bench_time_us(bench_duration_ns, await_response, &loop), clients);
    bench_stop_busy_loops();
    bench_kill(server);
}

static const struct transport rdma = {NULL, rdma_open, rdma_send, rdma_receive};

static void run_write(char **arguments)
{
    opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    run(arguments, &rdma);
}

static void run_send(char **arguments)
{
    opcode = IBV_WR_SEND;
    run(arguments, &rdma);
}

static void run_tcp(char **arguments)
{
    run(arguments, &(struct transport){tcp_open, NULL, tcp_send, tcp_receive});
}

static void run_eventfd(char **arguments)
{
    run(arguments, &(struct transport){bare_open, NULL, bare_send, bare_receive});
}

int main(int argc, char **argv)
{
    static const struct bench_mode modes[] = {
        {"write", 2, run_write},
        {"send", 2, run_send},
        {"tcp", 2, run_tcp},
        {"eventfd", 2, run_eventfd},
        {0},
    };

    return bench_main(argc, argv, modes);
}
