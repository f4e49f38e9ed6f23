/* Bandwidth at every size from 1 B to 8 MiB, to find cliffs. Each figure's key is its size. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "endpoint.h"

enum {
    LARGEST = 8 << 20,
    SIZES = 46, /* each power of two, and halfway to the next */
    TRIES = 4,
    WINDOW = 64,
    RECEIVES = 8 * WINDOW,
    BATCH = 16,
};

struct stream {
    struct bench_end end;
    enum ibv_wr_opcode opcode;
    uint32_t bytes;
    uint32_t batch;
    uint32_t batches_in_flight;
    char *from, *to; /* for memcpy */
};

static void await_batches(struct stream *stream, uint32_t most_in_flight)
{
    struct ibv_wc completion;

    while (stream->batches_in_flight > most_in_flight)
        stream->batches_in_flight -= (uint32_t)bench_poll(&stream->end, &completion, 1);
}

static void post_batch(void *argument)
{
    struct stream *stream = argument;

    for (uint32_t i = 1; i <= stream->batch; i++)
        bench_post(&stream->end, stream->opcode, stream->bytes,
                   i == stream->batch ? IBV_SEND_SIGNALED : 0);
    stream->batches_in_flight++;
    await_batches(stream, WINDOW / BATCH - 1);
}

static void copy_batch(void *argument)
{
    const struct stream *stream = argument;

    for (uint32_t i = 0; i < stream->batch; i++) {
        memcpy(stream->to, stream->from, stream->bytes);
        __asm__ volatile("" ::: "memory");
    }
}

static void sweep(struct stream *stream, void (*step)(void *))
{
    for (uint32_t i = 0; i < SIZES; i++) {
        stream->bytes = i == 0 ? 1 : (i % 2 ? 2U : 3U) << (i - 1) / 2;
        stream->batch = stream->bytes < 256 * 1024 ? BATCH : 1;

        double batch_us = INFINITY;

        /* One disturbance among so many short measurements would pass for a cliff. */
        for (int try = 0; try < TRIES; try++) {
            double this_us = bench_time_us(bench_duration_ns / SIZES / TRIES, step, stream);

            batch_us = this_us < batch_us ? this_us : batch_us;
        }
        await_batches(stream, 0);
        printf("%s\"%u\": %g", i ? ", " : "{", stream->bytes,
               (double)stream->bytes * stream->batch / batch_us / 1000);
    }
    printf("}\n");
}

static _Noreturn void receive_for_ever(const struct bench_end *end)
{
    struct ibv_wc completions[BATCH];

    for (int wanted = RECEIVES;; wanted = bench_poll(end, completions, BATCH)) {
        for (int i = 0; i < wanted; i++)
            bench_post_receive(end, LARGEST);
    }
}

static void run_verb(char **arguments)
{
    struct stream stream = {.opcode = strcmp(arguments[0], "send") == 0    ? IBV_WR_SEND
                                      : strcmp(arguments[0], "write") == 0 ? IBV_WR_RDMA_WRITE
                                                                           : IBV_WR_RDMA_READ};
    pid_t child;
    int socket = bench_fork_with_socket(&child);

    BENCH_CHECK(stream.opcode != IBV_WR_RDMA_READ || strcmp(arguments[0], "read") == 0);
    bench_pin(child == 0);
    stream.end = bench_end_over(bench_open_device(), bench_pages(LARGEST, MAP_PRIVATE), LARGEST);
    bench_connect_over(&stream.end, RECEIVES, socket);
    bench_meet(socket);
    if (child == 0)
        receive_for_ever(&stream.end);
    sweep(&stream, post_batch);
    bench_kill(child);
}

static void run_memcpy(char **arguments)
{
    struct stream stream = {.from = bench_pages(LARGEST, MAP_PRIVATE),
                            .to = bench_pages(LARGEST, MAP_PRIVATE)};

    (void)arguments;
    bench_pin(0);
    sweep(&stream, copy_batch);
}

int main(int argc, char **argv)
{
    static const struct bench_mode modes[] = {
        {"verb", 1, run_verb}, {"memcpy", 0, run_memcpy}, {0}};

    return bench_main(argc, argv, modes);
}
