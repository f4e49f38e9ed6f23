/* Threads that share one QP and its CQ, or a bare queue in their place. The mode is the traffic:
 *
 * write, shared-write: 8-byte writes to the private or shared memory of a process that sleeps.
 * send:                8-byte sends to a process that polls.
 * lock-free:           no RDMA. A post fills an entry of 64 bytes, and a poll reads it.
 * spin-lock:           the same under one lock, so that any thread may do either.
 *
 * Each takes ROLES: `one` thread posts and polls, two `split` these, or two do `both`. */
#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "endpoint.h"

enum {
    SMALL = 8,
    REGION_BYTES = 64 * 1024,
    WINDOW = 128, /* requests under way, of all threads together */
    DEPTH = 512,
    BATCH = 16,
    LINE_PAIR = 128,
};

struct queue {
    void (*post)(uint64_t owner);
    /* Takes up to BATCH completions, and counts them under the thread that posted each. */
    void (*poll)(uint64_t counts[2]);
};

/* Each has a window of its own, so that the benchmark adds no shared write to a post. */
static struct worker {
    alignas(LINE_PAIR) _Atomic uint64_t completed;
    alignas(LINE_PAIR) uint64_t window; /* 0 if it only polls */
    bool polls;
    const struct queue *queue;
    pthread_t thread;
} workers[2];

static alignas(LINE_PAIR) _Atomic bool stopping;
static struct bench_end end;
static enum ibv_wr_opcode opcode;

static void rdma_post(uint64_t owner)
{
    struct ibv_sge sge = {(uintptr_t)end.mr->addr, SMALL, end.mr->lkey};
    struct ibv_send_wr request = bench_request(&end, opcode, &sge, IBV_SEND_SIGNALED), *bad;

    request.wr_id = owner;
    BENCH_CHECK(ibv_post_send(end.qp, &request, &bad) == 0);
}

static void rdma_poll(uint64_t counts[2])
{
    struct ibv_wc completions[BATCH];
    const int count = bench_poll(&end, completions, BATCH);

    for (int i = 0; i < count; i++)
        counts[completions[i].wr_id]++;
}

struct payload {
    uint64_t owner;
    char rest[48];
};

/* The window keeps it from filling. */
static struct {
    alignas(LINE_PAIR) pthread_spinlock_t lock;
    alignas(LINE_PAIR) uint64_t filled;
    alignas(LINE_PAIR) uint64_t drained;
    alignas(LINE_PAIR) struct entry {
        _Atomic uint64_t number; /* from 1; its release publishes the payload */
        struct payload payload;
    } entries[DEPTH];
} ring;

static void bare_post(uint64_t owner)
{
    struct entry *entry = &ring.entries[ring.filled % DEPTH];

    entry->payload = (struct payload){.owner = owner};
    atomic_store_explicit(&entry->number, ++ring.filled, memory_order_release);
}

static void bare_poll(uint64_t counts[2])
{
    for (int i = 0; i < BATCH; i++) {
        const struct entry *entry = &ring.entries[ring.drained % DEPTH];

        if (atomic_load_explicit(&entry->number, memory_order_acquire) != ring.drained + 1)
            return;
        counts[entry->payload.owner]++;
        ring.drained++;
    }
}

static void locked_post(uint64_t owner)
{
    pthread_spin_lock(&ring.lock);
    bare_post(owner);
    pthread_spin_unlock(&ring.lock);
}

static void locked_poll(uint64_t counts[2])
{
    pthread_spin_lock(&ring.lock);
    bare_poll(counts);
    pthread_spin_unlock(&ring.lock);
}

static void reap(const struct queue *queue)
{
    uint64_t counts[2] = {0};

    queue->poll(counts);
    /* Pairs with the acquire in work(), after which the entries are used again. */
    for (int i = 0; i < 2; i++)
        if (counts[i])
            atomic_fetch_add_explicit(&workers[i].completed, counts[i], memory_order_release);
}

static void *work(void *argument)
{
    struct worker *self = argument;
    const uint64_t index = (uint64_t)(self - workers);
    uint64_t posted = 0, allowed = 0;

    bench_pin((unsigned)index);
    while (!atomic_load_explicit(&stopping, memory_order_relaxed)) {
        if (self->window && posted == allowed)
            allowed = atomic_load_explicit(&self->completed, memory_order_acquire) + self->window;
        for (int i = 0; i < BATCH && posted < allowed; i++, posted++)
            self->queue->post(index);
        if (self->polls)
            reap(self->queue);
    }
    return NULL;
}

static uint64_t completed_after(uint64_t duration_ns)
{
    const struct timespec rest = ar_to_timespec(duration_ns);

    BENCH_CHECK(nanosleep(&rest, NULL) == 0);
    return workers[0].completed + workers[1].completed;
}

static void measure(const char *roles, const struct queue *queue)
{
    const bool split = strcmp(roles, "split") == 0, both = strcmp(roles, "both") == 0;
    const int count = split || both ? 2 : 1;

    BENCH_CHECK(split || both || strcmp(roles, "one") == 0);
    workers[0].window = both ? WINDOW / 2 : WINDOW;
    workers[1].window = WINDOW - workers[0].window;
    workers[0].polls = !split;
    workers[1].polls = true;
    for (int i = 0; i < count; i++) {
        workers[i].queue = queue;
        BENCH_CHECK(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    }

    const uint64_t before = completed_after(bench_duration_ns / 10), start = ar_now_ns();
    const uint64_t messages = completed_after(bench_duration_ns) - before;
    const uint64_t elapsed_ns = ar_now_ns() - start;

    stopping = true;
    for (int i = 0; i < count; i++)
        BENCH_CHECK(pthread_join(workers[i].thread, NULL) == 0);
    printf("{\"million_per_s\": %g}\n", (double)messages * AR_US / (double)elapsed_ns);
}

static _Noreturn void be_target(void)
{
    struct ibv_wc completions[BATCH];

    while (opcode != IBV_WR_SEND)
        pause();
    /* Left to the scheduler, it would share a CPU now with one thread and now with the other. */
    bench_pin(1);
    for (;;)
        for (int count = bench_poll(&end, completions, BATCH); count > 0; count--)
            bench_post_receive(&end, SMALL);
}

static void run_rdma(const char *roles, enum ibv_wr_opcode wanted, int sharing)
{
    pid_t target;
    const int socket = bench_fork_with_socket(&target);

    opcode = wanted;
    end = bench_end_over(bench_open_device(), bench_pages(REGION_BYTES, sharing), REGION_BYTES);
    bench_connect_over(&end, DEPTH, socket);
    for (int i = 0; target == 0 && i < DEPTH; i++)
        bench_post_receive(&end, SMALL);
    bench_meet(socket);
    if (target == 0)
        be_target();
    measure(roles, &(struct queue){rdma_post, rdma_poll});
    bench_kill(target);
}

static void run_write(char **arguments)
{
    run_rdma(arguments[0], IBV_WR_RDMA_WRITE, MAP_PRIVATE);
}

static void run_shared_write(char **arguments)
{
    run_rdma(arguments[0], IBV_WR_RDMA_WRITE, MAP_SHARED);
}

static void run_send(char **arguments)
{
    run_rdma(arguments[0], IBV_WR_SEND, MAP_PRIVATE);
}

static void run_lock_free(char **arguments)
{
    BENCH_CHECK(strcmp(arguments[0], "both") != 0);
    measure(arguments[0], &(struct queue){bare_post, bare_poll});
}

static void run_spin_lock(char **arguments)
{
    BENCH_CHECK(pthread_spin_init(&ring.lock, PTHREAD_PROCESS_PRIVATE) == 0);
    measure(arguments[0], &(struct queue){locked_post, locked_poll});
}

int main(int argc, char **argv)
{
    static const struct bench_mode modes[] = {
        {"write", 1, run_write},         {"shared-write", 1, run_shared_write},
        {"send", 1, run_send},           {"lock-free", 1, run_lock_free},
        {"spin-lock", 1, run_spin_lock}, {0},
    };

    return bench_main(argc, argv, modes);
}
