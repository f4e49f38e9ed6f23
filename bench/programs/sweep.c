/* Bandwidth at every size from 1 B to 8 MiB, to find cliffs. Each figure's key is its size. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "endpoint.h"

enum {
    LARGEST = 8 << 20,
    SIZES = 46, /* each power of two, and halfway to the next */
    PASSES = 8,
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

static uint32_t size_at(uint32_t index)
{
    return index == 0 ? 1 : (index % 2 ? 2U : 3U) << (index - 1) / 2;
}

/* A slow spell of the machine would pass for a cliff, so each size keeps its best of all passes. */
static void sweep(struct stream *stream, void (*step)(void *))
{
    double best[SIZES] = {0};

    for (uint32_t turn = 0; turn < PASSES * SIZES; turn++) {
        const uint32_t i = turn % SIZES;

        stream->bytes = size_at(i);
        stream->batch = stream->bytes < 256 * 1024 ? BATCH : 1;

        const double batch_us = bench_time_us(2 * bench_duration_ns / SIZES / PASSES, step, stream);
        const double gb_per_s = (double)stream->bytes * stream->batch / batch_us / 1000;

        await_batches(stream, 0);
        best[i] = gb_per_s > best[i] ? gb_per_s : best[i];
    }
    for (uint32_t i = 0; i < SIZES; i++)
        printf("%s\"%u\": %g", i ? ", " : "{", size_at(i), best[i]);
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
