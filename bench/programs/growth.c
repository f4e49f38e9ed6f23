/* What the device costs as objects, peers, threads and pollers multiply, and when it is idle. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "endpoint.h"

enum {
    SMALL = 8,
    DEPTH = 4,
    PAGES_BYTES = 64 * 1024,
    REGION_BYTES = 256,
    MOST_RANKS = 64,
    MOST_PEERS = 500,
};

static struct bench_end end_on(struct ibv_pd *pd)
{
    return bench_end_over(pd, bench_pages(PAGES_BYTES, MAP_PRIVATE), PAGES_BYTES);
}

/* A new QP on the end's CQ, which has carried a message each way. */
static struct bench_end used_qp(struct bench_end end, int socket, bool leads)
{
    bench_connect_over(&end, DEPTH, socket);
    bench_post_receive(&end, SMALL);
    bench_meet(socket);
    (leads ? bench_ping : bench_pong)(&end);
    return end;
}

/* Two processes on a CPU each, with one QP between them. */
struct pair {
    pid_t child; /* 0 in the child */
    int socket;
    struct bench_end end;
};

static struct pair start_pair(void)
{
    struct pair pair;

    pair.socket = bench_fork_with_socket(&pair.child);
    bench_pin(pair.child == 0);
    pair.end = used_qp(end_on(bench_open_device()), pair.socket, pair.child);
    return pair;
}

/* Both processes add `count` of something. Then prints its cost, and the first QP's latency. */
static void grow(struct pair *pair, size_t count, void (*add)(struct pair *, size_t index))
{
    struct bench_cost cost = bench_cost_so_far();

    for (size_t i = 0; i < count; i++)
        add(pair, i);
    cost = bench_cost_since(cost);
    bench_meet(pair->socket);
    while (pair->child == 0)
        bench_pong(&pair->end);
    printf("{\"latency_us\": %g, \"each_kib\": %g, \"cpu_ms\": %g, \"resident_mib\": %g}\n",
           bench_time_us(bench_duration_ns, bench_ping, &pair->end) / 2,
           cost.resident_kib / (double)count, cost.cpu_ms, cost.resident_kib / 1024);
    bench_kill(pair->child);
}

static void add_qp(struct pair *pair, size_t index)
{
    (void)index;
    used_qp(pair->end, pair->socket, pair->child);
}

static void run_qps(char **arguments)
{
    struct pair pair = start_pair();

    grow(&pair, bench_number(arguments[0]), add_qp);
}

static void add_cq(struct pair *pair, size_t index)
{
    struct bench_end end = pair->end;

    (void)index;
    BENCH_CHECK(end.cq = ibv_create_cq(end.pd->context, 2 * DEPTH, NULL, NULL, 0));
    used_qp(end, pair->socket, pair->child);
}

static void run_cqs(char **arguments)
{
    struct pair pair = start_pair();

    grow(&pair, bench_number(arguments[0]), add_cq);
}

static char *region_memory;

static void add_region(struct pair *pair, size_t index)
{
    BENCH_CHECK(
        ibv_reg_mr(pair->end.pd, region_memory + index * REGION_BYTES, REGION_BYTES, FULL_ACCESS));
}

static void run_regions(char **arguments)
{
    size_t count = bench_number(arguments[0]);
    struct pair pair = start_pair();

    region_memory = bench_pages(count * REGION_BYTES, MAP_PRIVATE);
    grow(&pair, count, add_region);
}

static int peer_sockets[MOST_PEERS];

static void add_peer(struct pair *pair, size_t index)
{
    if (pair->child)
        used_qp(pair->end, peer_sockets[index], true);
}

/* It has started before the measurement does, and does not take the measured process's CPU. */
static _Noreturn void be_peer(int socket)
{
    bench_pin(1);

    const struct bench_end end = end_on(bench_open_device());
    bench_meet(socket);
    used_qp(end, socket, false);
    for (;;)
        pause();
}

static void run_peers(char **arguments)
{
    size_t count = bench_number(arguments[0]);

    BENCH_CHECK(count <= MOST_PEERS);
    for (size_t i = 0; i < count; i++) {
        pid_t child;

        peer_sockets[i] = bench_fork_with_socket(&child);
        if (child == 0)
            be_peer(peer_sockets[i]);
        bench_meet(peer_sockets[i]);
    }

    struct pair pair = start_pair();

    grow(&pair, count, add_peer);
}

static void run_idle(char **arguments)
{
    struct pair pair = start_pair();
    struct timespec rest = ar_to_timespec(bench_duration_ns);
    uint64_t cpu_ns = ar_clock_ns(CLOCK_PROCESS_CPUTIME_ID);

    (void)arguments;
    while (pair.child == 0)
        pause();
    BENCH_CHECK(nanosleep(&rest, NULL) == 0);
    cpu_ns = ar_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns;
    printf("{\"cpu_percent\": %g, \"resident_mib\": %g}\n",
           100 * (double)cpu_ns / (double)bench_duration_ns, bench_resident_kib() / 1024);
    bench_kill(pair.child);
}

static void register_again(void *end)
{
    const struct ibv_mr *model = ((struct bench_end *)end)->mr;
    struct ibv_mr *mr = ibv_reg_mr(model->pd, region_memory, REGION_BYTES, FULL_ACCESS);

    BENCH_CHECK(mr && ibv_dereg_mr(mr) == 0);
}

static void check_pages(void *pages)
{
    BENCH_CHECK(madvise(pages, REGION_BYTES, MADV_POPULATE_WRITE) == 0);
}

static void run_register(char **arguments)
{
    struct pair pair = start_pair();

    (void)arguments;
    while (pair.child == 0)
        pause();
    region_memory = bench_pages(REGION_BYTES, MAP_PRIVATE);
    printf("{\"latency_us\": %g, \"system_call_us\": %g}\n",
           bench_time_us(bench_duration_ns, register_again, &pair.end),
           bench_time_us(bench_duration_ns, check_pages, region_memory));
    bench_kill(pair.child);
}

static void run_sparse(char **arguments)
{
    size_t bytes = bench_number(arguments[0]);
    struct bench_end end = end_on(bench_open_device());
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    double before_kib = bench_resident_kib();

    BENCH_CHECK(memory != MAP_FAILED && ibv_reg_mr(end.pd, memory, bytes, FULL_ACCESS));
    printf("{\"resident_mib\": %g}\n", (bench_resident_kib() - before_kib) / 1024);
}

/* A thread that sends to itself, between two QPs with a CQ each. */
struct loop {
    struct bench_end ends[2];
    pthread_t thread;
    unsigned cpu;
    double trip_us;
};

static void go_round(void *argument)
{
    struct loop *loop = argument;

    bench_post(&loop->ends[0], IBV_WR_SEND, SMALL, IBV_SEND_SIGNALED);
    bench_pong(&loop->ends[1]);
    bench_await_message(&loop->ends[0]);
}

static void *time_loop(void *argument)
{
    struct loop *loop = argument;

    bench_pin(loop->cpu);
    loop->trip_us = bench_time_us(bench_duration_ns, go_round, loop);
    return NULL;
}

static void run_threads(char **arguments)
{
    size_t count = bench_number(arguments[0]);
    struct ibv_pd *pd = bench_open_device();
    struct loop loops[2];
    double slowest_us = 0;

    BENCH_CHECK(count <= 2);
    for (unsigned i = 0; i < count; i++) {
        loops[i] = (struct loop){.ends = {end_on(pd), end_on(pd)}, .cpu = i};
        bench_connect_ends(loops[i].ends, DEPTH);
        bench_post_receive(&loops[i].ends[0], SMALL);
        bench_post_receive(&loops[i].ends[1], SMALL);
    }
    for (size_t i = 0; i < count; i++)
        BENCH_CHECK(pthread_create(&loops[i].thread, NULL, time_loop, &loops[i]) == 0);
    for (size_t i = 0; i < count; i++) {
        BENCH_CHECK(pthread_join(loops[i].thread, NULL) == 0);
        slowest_us = loops[i].trip_us > slowest_us ? loops[i].trip_us : slowest_us;
    }
    bench_print_message(slowest_us / 2, SMALL);
}

/* A rank's QPs to the next rank and from the one before. They share a CQ. */
static struct bench_end onward, backward;

static void send_token_round(void *unused)
{
    (void)unused;
    bench_post(&onward, IBV_WR_SEND, SMALL, IBV_SEND_SIGNALED);
    bench_await_message(&backward);
}

static _Noreturn void pass_token_for_ever(void)
{
    for (;;) {
        bench_await_message(&backward);
        bench_post(&onward, IBV_WR_SEND, SMALL, IBV_SEND_SIGNALED);
    }
}

/* Ranks in a ring, all polling, on fewer CPUs than there are ranks. */
static void run_ranks(char **arguments)
{
    size_t count = bench_number(arguments[0]), cpus = bench_number(arguments[1]), rank = 0;
    int links[MOST_RANKS][2];

    BENCH_CHECK(count % 2 == 0 && count > 0 && count <= MOST_RANKS && cpus > 0);
    for (size_t i = 0; i < count; i++)
        BENCH_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, links[i]) == 0);
    for (size_t i = 1; i < count && rank == 0; i++)
        rank = bench_fork() == 0 ? i : 0;
    bench_pin(rank % cpus);
    onward = backward = end_on(bench_open_device());
    /* Neighbours take their two links in opposite orders, so that nobody waits in a circle. */
    for (size_t turn = rank; turn < rank + 2; turn++) {
        if (turn % 2)
            bench_connect_over(&onward, DEPTH, links[rank][0]);
        else
            bench_connect_over(&backward, DEPTH, links[(rank + count - 1) % count][1]);
    }
    bench_post_receive(&backward, SMALL);
    if (rank > 0)
        pass_token_for_ever();
    bench_print_message(bench_time_us(bench_duration_ns, send_token_round, NULL) / (double)count,
                        SMALL);
}

int main(int argc, char **argv)
{
    static const struct bench_mode modes[] = {
        {"qps", 1, run_qps},         {"cqs", 1, run_cqs},
        {"regions", 1, run_regions}, {"peers", 1, run_peers},
        {"idle", 0, run_idle},       {"register", 0, run_register},
        {"sparse", 1, run_sparse},   {"threads", 1, run_threads},
        {"ranks", 2, run_ranks},     {0},
    };

    return bench_main(argc, argv, modes);
}
