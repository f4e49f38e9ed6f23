/*
 * How long a client takes to get a connection to a server in another process, which sleeps between
 * requests. The clock stops when the client knows that the server's program has accepted; closing
 * the connection is not counted. Also what it costs a client to open many, and keep them.
 */
#include <netinet/in.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench.h"

enum {
    TIMEOUT_MS = 10000,
    MAX_SAMPLES = 1 << 18,
};

static struct sockaddr_in server = {.sin_family = AF_INET};
static struct rdma_event_channel *channel;
static uint64_t samples_ns[MAX_SAMPLES];
static size_t sample_count;
static bool keeps_connections;

static void count_connection(uint64_t start_ns)
{
    if (sample_count < MAX_SAMPLES)
        samples_ns[sample_count++] = ar_now_ns() - start_ns;
}

static int compare(const void *a, const void *b)
{
    const uint64_t first = *(const uint64_t *)a;
    const uint64_t second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

static double median_us(void)
{
    const size_t middle = sample_count / 2;

    qsort(samples_ns, sample_count, sizeof(*samples_ns), compare);
    return (double)samples_ns[middle] / AR_US;
}

/* `serve` writes its port to the descriptor, and never returns. */
static pid_t start_server(void (*serve)(int report_fd))
{
    int ends[2];

    server.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    BENCH_CHECK(pipe(ends) == 0);
    const pid_t child = bench_fork();
    bench_pin(child == 0);
    if (child == 0)
        serve(ends[1]);
    close(ends[1]);
    BENCH_CHECK(read(ends[0], &server.sin_port, sizeof(server.sin_port)) > 0);
    return child;
}

static void measure(void (*serve)(int report_fd), void (*connect_once)(void *))
{
    const pid_t child = start_server(serve);

    bench_time_us(bench_duration_ns, connect_once, NULL);
    bench_kill(child);
    printf("{\"latency_us\": %g}\n", median_us());
}

static void serve_tcp(int report_fd)
{
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t length = sizeof(server);
    char byte = 0;

    BENCH_CHECK(bind(listener, (struct sockaddr *)&server, length) == 0);
    BENCH_CHECK(listen(listener, 16) == 0);
    BENCH_CHECK(getsockname(listener, (struct sockaddr *)&server, &length) == 0);
    BENCH_CHECK(write(report_fd, &server.sin_port, sizeof(server.sin_port)) > 0);
    for (;;) {
        const int fd = accept(listener, NULL, NULL);

        BENCH_CHECK(fd >= 0 && write(fd, &byte, 1) == 1);
        BENCH_CHECK(read(fd, &byte, 1) <= 0);
        close(fd);
    }
}

static void connect_tcp(void *unused)
{
    /* A reset leaves no socket in time-wait, of which there would soon be too many. */
    const struct linger reset = {.l_onoff = 1};
    const uint64_t start_ns = ar_now_ns();
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    char byte;

    (void)unused;
    BENCH_CHECK(connect(fd, (struct sockaddr *)&server, sizeof(server)) == 0);
    BENCH_CHECK(read(fd, &byte, 1) == 1);
    count_connection(start_ns);
    BENCH_CHECK(setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset)) == 0);
    close(fd);
}

static struct rdma_cm_id *new_id(void)
{
    struct rdma_cm_id *id;

    BENCH_CHECK(channel || (channel = rdma_create_event_channel()));
    BENCH_CHECK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
    return id;
}

static struct rdma_cm_id *expect(enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event;

    BENCH_CHECK(rdma_get_cm_event(channel, &event) == 0 && event->event == type);
    struct rdma_cm_id *id = event->id;
    rdma_ack_cm_event(event);
    return id;
}

static void add_qp(struct rdma_cm_id *id)
{
    static struct ibv_pd *pd;
    static struct ibv_cq *cq;

    BENCH_CHECK(pd || (pd = ibv_alloc_pd(id->verbs)));
    BENCH_CHECK(cq || (cq = ibv_create_cq(id->verbs, 32, NULL, NULL, 0)));

    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {16, 16, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    BENCH_CHECK(rdma_create_qp(id, pd, &init) == 0);
}

static void destroy(struct rdma_cm_id *id)
{
    rdma_destroy_qp(id);
    BENCH_CHECK(rdma_destroy_id(id) == 0);
}

static void serve_rdma(int report_fd)
{
    struct rdma_cm_id *listener = new_id();

    BENCH_CHECK(rdma_bind_addr(listener, (struct sockaddr *)&server) == 0);
    BENCH_CHECK(rdma_listen(listener, 16) == 0);
    server.sin_port = rdma_get_src_port(listener);
    BENCH_CHECK(write(report_fd, &server.sin_port, sizeof(server.sin_port)) > 0);
    for (;;) {
        struct rdma_cm_id *id = expect(RDMA_CM_EVENT_CONNECT_REQUEST);

        add_qp(id);
        BENCH_CHECK(rdma_accept(id, NULL) == 0);
        expect(RDMA_CM_EVENT_ESTABLISHED);
        if (keeps_connections)
            continue;
        expect(RDMA_CM_EVENT_DISCONNECTED);
        destroy(id);
    }
}

static struct rdma_cm_id *establish(void)
{
    struct rdma_cm_id *id = new_id();

    BENCH_CHECK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&server, TIMEOUT_MS) == 0);
    expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    BENCH_CHECK(rdma_resolve_route(id, TIMEOUT_MS) == 0);
    expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
    add_qp(id);
    BENCH_CHECK(rdma_connect(id, NULL) == 0);
    expect(RDMA_CM_EVENT_ESTABLISHED);
    return id;
}

static void connect_rdma(void *unused)
{
    const uint64_t start_ns = ar_now_ns();
    struct rdma_cm_id *id = establish();

    (void)unused;
    count_connection(start_ns);
    BENCH_CHECK(rdma_disconnect(id) == 0);
    expect(RDMA_CM_EVENT_DISCONNECTED);
    destroy(id);
}

static void run_tcp(char **arguments)
{
    (void)arguments;
    measure(serve_tcp, connect_tcp);
}

static void run_rdma(char **arguments)
{
    (void)arguments;
    measure(serve_rdma, connect_rdma);
}

static void run_many(char **arguments)
{
    keeps_connections = true;

    const pid_t child = start_server(serve_rdma);
    establish(); /* starts the device */

    struct bench_cost cost = bench_cost_so_far();
    for (size_t count = bench_number(arguments[0]); count; count--)
        establish();
    cost = bench_cost_since(cost);
    bench_kill(child);
    printf("{\"cpu_ms\": %g, \"resident_mib\": %g}\n", cost.cpu_ms, cost.resident_kib / 1024);
}

int main(int argc, char **argv)
{
    static const struct bench_mode modes[] = {
        {"tcp", 0, run_tcp}, {"rdma", 0, run_rdma}, {"many", 1, run_many}, {0}};

    return bench_main(argc, argv, modes);
}
