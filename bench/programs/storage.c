/* What a storage target does for each read: it answers a command with a write of one block into
 * the initiator's private memory, and then a send. Both processes poll, each on a CPU of its own.
 * The mode `read` takes BUSY_LOOPS. */
#include <sys/mman.h>

#include "endpoint.h"

enum {
    UNDER_WAY = 32,
    DEPTH = 8 * UNDER_WAY,
    COMMAND_BYTES = 16,
    BLOCK_BYTES = 4096,
    /* Commands and responses use the first block, and each read under way has one of the rest. */
    REGION_BYTES = (1 + UNDER_WAY) * BLOCK_BYTES,
};

struct side {
    struct bench_end end;
    uint64_t received;
};

/* Returns the offset of the block that the next command or response is about. */
static size_t await_message(struct side *side)
{
    bench_await_receive(&side->end, COMMAND_BYTES);
    return (1 + side->received++ % UNDER_WAY) * BLOCK_BYTES;
}

static void post(struct side *side, enum ibv_wr_opcode opcode, size_t offset, uint32_t bytes)
{
    const struct ibv_mr *mr = side->end.mr;
    struct ibv_sge sge = {(uintptr_t)mr->addr + offset, bytes, mr->lkey};
    const unsigned flags = IBV_SEND_SIGNALED | (opcode == IBV_WR_SEND ? IBV_SEND_INLINE : 0);
    struct ibv_send_wr request = bench_request(&side->end, opcode, &sge, flags), *bad;

    request.wr.rdma.remote_addr += offset;
    BENCH_CHECK(ibv_post_send(side->end.qp, &request, &bad) == 0);
}

static _Noreturn void serve(struct side *target)
{
    for (;;) {
        post(target, IBV_WR_RDMA_WRITE, await_message(target), BLOCK_BYTES);
        post(target, IBV_WR_SEND, 0, COMMAND_BYTES);
    }
}

/* Takes a response, whose block must have come before it, and asks for that block again. */
static void read_block(void *argument)
{
    struct side *initiator = argument;
    char *last = (char *)initiator->end.mr->addr + await_message(initiator) + BLOCK_BYTES - 1;

    bench_consume(last, 1);
    *last = 0;
    post(initiator, IBV_WR_SEND, 0, COMMAND_BYTES);
}

static void run_read(char **arguments)
{
    pid_t target;
    const int socket = bench_fork_with_socket(&target);
    void *region = bench_pages(REGION_BYTES, MAP_PRIVATE);

    if (target == 0)
        bench_fill(region, REGION_BYTES);
    else
        bench_start_busy_loops(bench_number(arguments[0]));
    bench_start_idle_thread();

    struct side side = {.end = bench_end_over(bench_open_device(), region, REGION_BYTES)};

    side.end.max_inline = COMMAND_BYTES;
    bench_connect_over(&side.end, DEPTH, socket);
    for (int i = 0; i < DEPTH; i++)
        bench_post_receive(&side.end, COMMAND_BYTES);
    bench_pin(target == 0);
    bench_meet(socket);
    if (target == 0)
        serve(&side);
    for (int i = 0; i < UNDER_WAY; i++)
        post(&side, IBV_WR_SEND, 0, COMMAND_BYTES);
    bench_print_requests(bench_time_us(bench_duration_ns, read_block, &side), UNDER_WAY);
    bench_stop_busy_loops();
    bench_kill(target);
}

int main(int argc, char **argv)
{
    static const struct bench_mode modes[] = {{"read", 1, run_read}, {0}};

    return bench_main(argc, argv, modes);
}
