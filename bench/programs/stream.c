/* A stream of large messages between two threaded processes, each walking a pool of buffers.
 * Both modes take VERB (send, write, read), MEMORY (private, shared), BYTES and BUFFERS.
 *
 * unread:   nobody looks at the data, and the target of writes and reads sleeps.
 * consumed: the receiver reads each message, and then returns its buffer with an empty send.
 *           Writes carry an immediate, which tells the receiver of them. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "endpoint.h"

enum {
    DEPTH = 32,
    RECEIVES = 8 * DEPTH, /* so that a sender without credits still finds one */
    BATCH = 16,
};

struct stream {
    struct bench_end end;
    enum ibv_wr_opcode opcode;
    bool consumed;
    uint32_t bytes;
    size_t buffers;
    uint64_t posted, completed, returned;
};

static size_t offset_of(const struct stream *stream, uint64_t message)
{
    return message % stream->buffers * stream->bytes;
}

static struct ibv_sge buffer_of(const struct stream *stream, uint64_t message)
{
    const struct ibv_mr *mr = stream->end.mr;

    return (struct ibv_sge){(uintptr_t)mr->addr + offset_of(stream, message), stream->bytes,
                            mr->lkey};
}

static bool may_post(const struct stream *stream)
{
    return stream->posted - stream->completed < DEPTH &&
           (!stream->consumed || stream->posted - stream->returned < stream->buffers);
}

static void reap(struct stream *stream)
{
    struct ibv_wc completions[BATCH];
    const int count = bench_poll(&stream->end, completions, BATCH);

    for (int i = 0; i < count; i++) {
        if (completions[i].opcode == IBV_WC_RECV) {
            bench_post_receive(&stream->end, 0);
            stream->returned++;
        } else {
            stream->completed++;
        }
    }
}

static void post_message(void *argument)
{
    struct stream *stream = argument;
    struct ibv_sge sge = buffer_of(stream, stream->posted);
    struct ibv_send_wr request =
        bench_request(&stream->end, stream->opcode, &sge, IBV_SEND_SIGNALED);
    struct ibv_send_wr *bad;

    while (!may_post(stream))
        reap(stream);
    request.wr.rdma.remote_addr += offset_of(stream, stream->posted++);
    BENCH_CHECK(ibv_post_send(stream->end.qp, &request, &bad) == 0);
}

static void expect_message(const struct stream *stream, uint64_t message)
{
    struct ibv_sge sge = buffer_of(stream, message);
    struct ibv_recv_wr request = {.wr_id = message, .sg_list = &sge, .num_sge = 1}, *bad;

    BENCH_CHECK(ibv_post_recv(stream->end.qp, &request, &bad) == 0);
}

static _Noreturn void receive_for_ever(const struct stream *stream)
{
    const char *pool = stream->end.mr->addr;

    for (;;) {
        struct ibv_wc completion;

        /* One at a time, so that a message is read while it is still in the cache. */
        if (bench_poll(&stream->end, &completion, 1) == 0 || !(completion.opcode & IBV_WC_RECV))
            continue;
        expect_message(stream, completion.wr_id + RECEIVES);
        if (stream->consumed) {
            bench_consume(pool + offset_of(stream, completion.wr_id), stream->bytes);
            bench_post(&stream->end, IBV_WR_SEND, 0, IBV_SEND_SIGNALED);
        }
    }
}

static enum ibv_wr_opcode opcode_of(const char *verb, bool consumed)
{
    if (strcmp(verb, "send") == 0)
        return IBV_WR_SEND;
    if (strcmp(verb, "write") == 0)
        return consumed ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
    BENCH_CHECK(strcmp(verb, "read") == 0 && !consumed);
    return IBV_WR_RDMA_READ;
}

static int sharing_of(const char *memory)
{
    BENCH_CHECK(strcmp(memory, "private") == 0 || strcmp(memory, "shared") == 0);
    return strcmp(memory, "shared") == 0 ? MAP_SHARED : MAP_PRIVATE;
}

static void open_end(struct stream *stream, int sharing, bool initiates, int socket)
{
    const size_t pool_bytes = stream->buffers * stream->bytes;

    bench_pin(!initiates);
    bench_start_idle_thread();

    struct ibv_pd *pd = bench_open_device();
    void *pool = bench_pages(pool_bytes, sharing);

    if (initiates)
        bench_fill(pool, pool_bytes);
    stream->end = bench_end_over(pd, pool, pool_bytes);
    bench_connect_over(&stream->end, RECEIVES, socket);
    for (uint64_t i = 0; i < RECEIVES; i++) {
        if (initiates)
            bench_post_receive(&stream->end, 0);
        else
            expect_message(stream, i);
    }
    bench_meet(socket);
}

static void run(char **arguments, bool consumed)
{
    struct stream stream = {.opcode = opcode_of(arguments[0], consumed),
                            .consumed = consumed,
                            .bytes = (uint32_t)bench_number(arguments[2]),
                            .buffers = bench_number(arguments[3])};
    const int sharing = sharing_of(arguments[1]);
    pid_t child;

    /* Each buffer that is returned takes an entry of a send queue. */
    BENCH_CHECK(!consumed || stream.buffers <= DEPTH);

    const int socket = bench_fork_with_socket(&child);

    open_end(&stream, sharing, child != 0, socket);
    if (child == 0 && (consumed || stream.opcode == IBV_WR_SEND))
        receive_for_ever(&stream);
    while (child == 0)
        pause();
    bench_warm_pool(stream.buffers, post_message, &stream);
    bench_print_message(bench_time_us(bench_duration_ns, post_message, &stream), stream.bytes);
    bench_kill(child);
}

static void run_unread(char **arguments)
{
    run(arguments, false);
}

static void run_consumed(char **arguments)
{
    run(arguments, true);
}

int main(int argc, char **argv)
{
    static const struct bench_mode modes[] = {
        {"unread", 4, run_unread}, {"consumed", 4, run_consumed}, {0}};

    return bench_main(argc, argv, modes);
}
