/* What the machine can do with no RDMA at all: the floors that the device is compared with. */
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "bench.h"

enum {
    LINE_PAIR = 128, /* CPUs fetch neighbouring lines together */
    PROBE_PARTS = 9,
    RING_SLOTS = 8,
    RING_SLOT_BYTES = 32 * 1024,
};

struct counter {
    alignas(LINE_PAIR) _Atomic uint64_t value;
};

struct ring {
    struct counter filled, drained;
    char slots[RING_SLOTS][RING_SLOT_BYTES];
};

struct transfer {
    char *from, *to;
    size_t bytes;
    size_t buffers, buffer; /* in a pool, and the one whose turn it is */
    pid_t peer;
    struct ring *ring;
    uint64_t count;
};

static struct transfer pool_of(const char *size, size_t buffers)
{
    size_t bytes = bench_number(size);
    struct transfer t = {.from = bench_pages(buffers * bytes, MAP_PRIVATE),
                         .to = bench_pages(buffers * bytes, MAP_PRIVATE),
                         .bytes = bytes,
                         .buffers = buffers};

    bench_fill(t.from, buffers * bytes);
    return t;
}

static struct transfer transfer_of(const char *size)
{
    return pool_of(size, 1);
}

/* Returns the offset of the next buffer in either pool. */
static size_t take_buffer(struct transfer *t)
{
    if (t->buffer == t->buffers)
        t->buffer = 0;
    return t->buffer++ * t->bytes;
}

/* A child on the other CPU, which repeats `serve`. */
static void start_peer(struct transfer *t, void (*serve)(void *))
{
    const pid_t parent = getpid(), child = bench_fork();

    t->peer = child ? child : parent;
    bench_pin(child == 0);
    if (child == 0)
        for (;;)
            serve(t);
}

static double time_with_peer(struct transfer *t, void (*step)(void *), void (*serve)(void *))
{
    start_peer(t, serve);

    double step_us = bench_time_us(bench_duration_ns, step, t);

    bench_kill(t->peer);
    return step_us;
}

static void await(const struct counter *counter, uint64_t least)
{
    while (atomic_load_explicit(&counter->value, memory_order_acquire) < least)
        ;
}

static void publish(struct counter *counter, uint64_t value)
{
    atomic_store_explicit(&counter->value, value, memory_order_release);
}

static void copy(void *argument)
{
    const struct transfer *t = argument;

    memcpy(t->to, t->from, t->bytes);
}

static void run_memcpy(char **arguments)
{
    struct transfer t = transfer_of(arguments[0]);

    bench_pin(0);
    bench_print_message(bench_time_us(bench_duration_ns, copy, &t), t.bytes);
}

static void copy_next(void *argument)
{
    struct transfer *t = argument;
    size_t offset = take_buffer(t);

    memcpy(t->to + offset, t->from + offset, t->bytes);
}

static void run_memcpy_pool(char **arguments)
{
    bench_pin(0);

    struct transfer t = pool_of(arguments[0], bench_number(arguments[1]));

    bench_warm_pool(t.buffers, copy_next, &t);
    bench_print_message(bench_time_us(bench_duration_ns, copy_next, &t), t.bytes);
}

static void write_to_peer(void *argument)
{
    const struct transfer *t = argument;
    struct iovec from = {t->from, t->bytes}, to = {t->to, t->bytes};

    BENCH_CHECK(process_vm_writev(t->peer, &from, 1, &to, 1, 0) == (ssize_t)t->bytes);
}

static void rest(void *argument)
{
    (void)argument;
    pause();
}

static void run_process_vm(char **arguments)
{
    struct transfer t = transfer_of(arguments[0]);

    bench_print_message(time_with_peer(&t, write_to_peer, rest), t.bytes);
}

static size_t piece_at(const struct transfer *t, size_t offset)
{
    return t->bytes - offset < RING_SLOT_BYTES ? t->bytes - offset : RING_SLOT_BYTES;
}

static void fill_ring(void *argument)
{
    struct transfer *t = argument;
    const char *from = t->from + take_buffer(t);

    for (size_t offset = 0; offset < t->bytes; offset += RING_SLOT_BYTES) {
        if (t->count >= RING_SLOTS)
            await(&t->ring->drained, t->count - RING_SLOTS + 1);
        memcpy(t->ring->slots[t->count % RING_SLOTS], from + offset, piece_at(t, offset));
        publish(&t->ring->filled, ++t->count);
    }
}

static const char *take_message(struct transfer *t)
{
    char *to = t->to + take_buffer(t);

    for (size_t offset = 0; offset < t->bytes; offset += RING_SLOT_BYTES) {
        await(&t->ring->filled, t->count + 1);
        memcpy(to + offset, t->ring->slots[t->count % RING_SLOTS], piece_at(t, offset));
        publish(&t->ring->drained, ++t->count);
    }
    return to;
}

static void drain_ring(void *argument)
{
    take_message(argument);
}

static void consume_ring(void *argument)
{
    struct transfer *t = argument;

    bench_consume(take_message(t), t->bytes);
}

static void run_ring(char **arguments)
{
    struct transfer t = transfer_of(arguments[0]);

    t.ring = bench_pages(sizeof(*t.ring), MAP_SHARED);
    bench_print_message(time_with_peer(&t, fill_ring, drain_ring), t.bytes);
}

static void run_ring_consumed(char **arguments)
{
    struct transfer t = pool_of(arguments[0], bench_number(arguments[1]));

    t.ring = bench_pages(sizeof(*t.ring), MAP_SHARED);
    bench_print_message(time_with_peer(&t, fill_ring, consume_ring), t.bytes);
}

static void ping_line(void *argument)
{
    struct transfer *t = argument;

    publish(&t->ring->filled, ++t->count);
    await(&t->ring->drained, t->count);
}

static void pong_line(void *argument)
{
    struct transfer *t = argument;

    await(&t->ring->filled, ++t->count);
    publish(&t->ring->drained, t->count);
}

static void run_cache_line(char **arguments)
{
    struct transfer t = {.ring = bench_pages(sizeof(*t.ring), MAP_SHARED)};

    (void)arguments;
    bench_print_message(time_with_peer(&t, ping_line, pong_line) / 2, sizeof(t.count));
}

static int by_value(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

/* The same within a few milliseconds. One interruption would spoil a mean, so this is a median. */
static void run_line_probe(char **arguments)
{
    struct transfer t = {.ring = bench_pages(sizeof(*t.ring), MAP_SHARED)};
    double trips_us[PROBE_PARTS];

    (void)arguments;
    start_peer(&t, pong_line);
    for (int i = 0; i < PROBE_PARTS; i++)
        trips_us[i] = bench_time_us(bench_duration_ns / PROBE_PARTS, ping_line, &t);
    bench_kill(t.peer);
    qsort(trips_us, PROBE_PARTS, sizeof(*trips_us), by_value);
    bench_print_message(trips_us[PROBE_PARTS / 2] / 2, sizeof(t.count));
}

/* Private, and at the same address in both processes. */
static struct counter doorbell;

static void ping_process_vm(void *argument)
{
    struct transfer *t = argument;

    t->count++;
    write_to_peer(t);
    await(&doorbell, t->count);
}

static void pong_process_vm(void *argument)
{
    struct transfer *t = argument;

    await(&doorbell, ++t->count);
    write_to_peer(t);
}

static void run_process_vm_ping(char **arguments)
{
    struct transfer t = {.to = (char *)&doorbell, .bytes = sizeof(t.count)};

    (void)arguments;
    t.from = (char *)&t.count;
    /* Yama lets a child write to its parent only after this. Without Yama it fails, harmlessly. */
    prctl(PR_SET_PTRACER, getpid());
    bench_print_message(time_with_peer(&t, ping_process_vm, pong_process_vm) / 2, t.bytes);
}

static int pings[2], pongs[2];

static void ping_pipe(void *argument)
{
    struct transfer *t = argument;

    BENCH_CHECK(write(pings[1], &t->count, sizeof(t->count)) == sizeof(t->count));
    BENCH_CHECK(read(pongs[0], &t->count, sizeof(t->count)) == sizeof(t->count));
}

static void pong_pipe(void *argument)
{
    struct transfer *t = argument;

    BENCH_CHECK(read(pings[0], &t->count, sizeof(t->count)) == sizeof(t->count));
    BENCH_CHECK(write(pongs[1], &t->count, sizeof(t->count)) == sizeof(t->count));
}

static void run_pipe(char **arguments)
{
    struct transfer t = {0};

    (void)arguments;
    BENCH_CHECK(pipe(pings) == 0 && pipe(pongs) == 0);
    bench_print_message(time_with_peer(&t, ping_pipe, pong_pipe) / 2, sizeof(t.count));
}

int main(int argc, char **argv)
{
    static const struct bench_mode modes[] = {
        {"memcpy", 1, run_memcpy},
        {"memcpy-pool", 2, run_memcpy_pool},
        {"process-vm", 1, run_process_vm},
        {"ring", 1, run_ring},
        {"ring-consumed", 2, run_ring_consumed},
        {"cache-line", 0, run_cache_line},
        {"line-probe", 0, run_line_probe},
        {"process-vm-ping", 0, run_process_vm_ping},
        {"pipe", 0, run_pipe},
        {0},
    };

    return bench_main(argc, argv, modes);
}
