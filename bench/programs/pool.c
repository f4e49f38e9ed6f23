/* Getting and releasing a 2 KiB buffer: `pool MODE THREADS`, or `malloc THREADS` to compare. */
#include <anyrdma/anyrdma.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"

enum {
    BUFFER_SIZE = 2048,
    PAIRS = 256, /* in a step, so that calling the step costs nothing */
};

struct worker {
    pthread_t thread;
    unsigned cpu;
    void (*step)(void *);
    void *pool;
    double step_us;
};

static void use_pool(void *pool)
{
    for (int i = 0; i < PAIRS; i++) {
        struct anyrdma_buffer *buffer;

        BENCH_CHECK(anyrdma_pool_get(pool, &buffer) == 0);
        BENCH_CHECK(anyrdma_pool_put(pool, buffer) == 0);
    }
}

static void use_malloc(void *unused)
{
    (void)unused;
    for (int i = 0; i < PAIRS; i++) {
        void *buffer = malloc(BUFFER_SIZE);

        BENCH_CHECK(buffer);
        __asm__ volatile("" : : "r"(buffer) : "memory"); /* or the pair is optimised away */
        free(buffer);
    }
}

static void *work(void *argument)
{
    struct worker *worker = argument;

    bench_pin(worker->cpu);
    worker->step_us = bench_time_us(bench_duration_ns, worker->step, worker->pool);
    return NULL;
}

/* One thread is the main one, where malloc is at its fastest. */
static void measure(void (*step)(void *), void *pool, size_t threads)
{
    struct worker workers[2] = {{.cpu = 0, .step = step, .pool = pool},
                                {.cpu = 1, .step = step, .pool = pool}};

    BENCH_CHECK(threads == 1 || threads == 2);
    if (threads == 2)
        BENCH_CHECK(pthread_create(&workers[1].thread, NULL, work, &workers[1]) == 0);
    work(&workers[0]);

    double pairs_per_us = PAIRS / workers[0].step_us;

    if (threads == 2) {
        BENCH_CHECK(pthread_join(workers[1].thread, NULL) == 0);
        pairs_per_us += PAIRS / workers[1].step_us;
    }
    bench_print_message(1 / pairs_per_us, BUFFER_SIZE);
}

static void run_pool(char **arguments)
{
    const struct anyrdma_pool_options options = {
        .struct_size = sizeof(options),
        .flags = strcmp(arguments[0], "single") == 0 ? ANYRDMA_POOL_SINGLE_THREAD : 0,
        .buffer_size = BUFFER_SIZE,
    };
    struct anyrdma_port *port;
    struct anyrdma_pool *pool;

    BENCH_CHECK(options.flags ? bench_number(arguments[1]) == 1 : !strcmp(arguments[0], "shared"));
    BENCH_CHECK(anyrdma_port_open(NULL, &port) == 0);
    BENCH_CHECK(anyrdma_pool_create(anyrdma_port_pd(port), &options, &pool) == 0);
    measure(use_pool, pool, bench_number(arguments[1]));
    BENCH_CHECK(anyrdma_pool_destroy(pool) == 0);
    anyrdma_port_close(port);
}

static void run_malloc(char **arguments)
{
    measure(use_malloc, NULL, bench_number(arguments[0]));
}

int main(int argc, char **argv)
{
    static const struct bench_mode modes[] = {
        {"pool", 2, run_pool}, {"malloc", 1, run_malloc}, {0}};

    return bench_main(argc, argv, modes);
}
