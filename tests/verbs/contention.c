/* One thread is in another's way: it halts inside a verb, polls without pause, or keeps the CPU. */
#include <sched.h>

#include "harness/harness.h"

static _Atomic bool halted;
static _Atomic bool may_go_on;
static char *trap;

static void halt_at_fault(int number)
{
    (void)number;
    halted = true;
    while (!may_go_on)
        sleep_us(1000);
    mprotect(trap, dev.page, PROT_READ);
}

/* Inline data is read during the call, so a fault in it halts the thread there. */
static void *post_from_trap(void *end)
{
    struct ibv_sge sge = {(uintptr_t)trap, 8, 0};
    struct ibv_send_wr wr = {.wr_id = 2,
                             .opcode = IBV_WR_SEND,
                             .sg_list = &sge,
                             .num_sge = 1,
                             .send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED};
    struct ibv_send_wr *bad;

    CHECK_OK(ibv_post_send(((struct end *)end)->qp, &wr, &bad));
    return NULL;
}

static pthread_t halt_inside_post(struct end *end)
{
    pthread_t thread;

    trap = mmap(NULL, dev.page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(trap != MAP_FAILED);
    CHECK_OK(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = halt_at_fault}, NULL));
    CHECK_OK(pthread_create(&thread, NULL, post_from_trap, end));
    AWAIT(halted);
    return thread;
}

static void go_on(pthread_t thread)
{
    may_go_on = true;
    CHECK_OK(pthread_join(thread, NULL));
}

static void needs_own_fault_handler(void)
{
    only_local_link();
    if (SANITIZED)
        skip("a sanitizer handles faults itself");
}

PAIR(polling_and_receives_do_not_wait_for_a_halted_poster)
{
    needs_own_fault_handler();

    struct end *end = CONNECT();
    struct ibv_wc wc;
    warm_up(end);
    POST_RECV(end, 1, 0, 8);
    MEET();
    if (initiator())
        PERFORM(end, SEND);
    MEET();
    if (target()) {
        const pthread_t thread = halt_inside_post(end);

        EXPECT_WC(end->recv_cq, 1, SUCCESS);
        POST_RECV(end, 2, 0, 8);
        for (int i = 0; i < 100; i++)
            CHECK(!poll_one(end->send_cq, &wc));
        go_on(thread);
        EXPECT_WC(end->send_cq, 2, SUCCESS);
    } else {
        EXPECT_WC(end->recv_cq, 1, SUCCESS);
        expect_word(end->buffer, 0, 0);
    }
    MEET();
}

PAIR(halted_poster_holds_up_no_other_qp)
{
    needs_own_fault_handler();

    struct end *held = CONNECT();
    struct end *other = CONNECT();
    pthread_t thread = {0};
    warm_up(held);
    warm_up(other);
    POST_RECV(held, 1, 0, 8);
    if (target())
        thread = halt_inside_post(held);
    MEET();
    if (initiator())
        POST(held, SEND, .id = 3);
    for (int i = 0; i < 10; i++) {
        POST_RECV(other, 1, 0, 8);
        MEET();
        if (initiator())
            PERFORM(other, SEND);
        MEET();
    }
    if (target()) {
        go_on(thread);
    } else {
        EXPECT_WC(held->send_cq, 3, SUCCESS);
        EXPECT_WC(held->recv_cq, 1, SUCCESS);
        expect_word(held->buffer, 0, 0);
    }
    MEET();
}

enum {
    WRITES = 2000,
};

static _Atomic int polled;

static void *poll_without_pause(void *end)
{
    for (struct ibv_wc wc; polled < WRITES;) {
        if (poll_one(((struct end *)end)->send_cq, &wc)) {
            CHECK_EQ(wc.status, IBV_WC_SUCCESS);
            CHECK_EQ(wc.wr_id, polled++);
        }
    }
    return NULL;
}

/* The poster may leave a write's system call to the poller. */
PAIR(writes_land_in_order_beside_a_poller)
{
    struct end *end = CONNECT();
    uint64_t seed = test_seed();

    warm_up(end);
    if (initiator()) {
        pthread_t thread;

        CHECK_OK(pthread_create(&thread, NULL, poll_without_pause, end));
        for (int i = 0; i < WRITES; i++) {
            if (draw_below(&seed, 2) || i - polled >= DEPTH / 2)
                AWAIT(polled == i);
            POST(end, RDMA_WRITE, .id = (uint64_t)i, .local = 8 * (size_t)i, .remote = 32 * KIB,
                 .length = 64);
        }
        CHECK_OK(pthread_join(thread, NULL));
    }
    MEET();
    if (target())
        expect_from_peer(end, 32 * KIB, 64, (size_t)8 * (WRITES - 1));
}

static void keep_to_one_cpu(void)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK_OK(sched_setaffinity(0, sizeof(one), &one));
}

static uint64_t own_cpu_time_ns(void)
{
    return ar_clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

/* A new connection needs the device's thread. Linux alone would let that run once a second. */
SOLO_AFTER(keep_to_one_cpu, real_time_poller_lets_the_device_run)
{
    only_local_link();
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}))
        skip("real-time priority is not allowed");

    const uint64_t start_ns = own_cpu_time_ns();
    for (int i = 0; i < 20; i++) {
        struct end *one = NEW_END(.size = 4 * KIB);
        struct end *other = NEW_END(.size = 4 * KIB);
        struct ibv_wc wc;

        join_ends(one, other);
        POST_RECV(other, 1, 0, 8);
        POST(one, SEND);
        while (!poll_one(one->send_cq, &wc))
            CHECK(own_cpu_time_ns() - start_ns < 5 * AR_SECOND);
        CHECK_EQ(wc.status, IBV_WC_SUCCESS);
    }
}

/* A new QP joins the sender's queues to a larger set, whose guard they share from then on. */
SOLO(queues_are_joined_while_requests_are_outstanding)
{
    enum {
        WINDOW = 16,
    };
    struct end *large = NEW_END(.size = 4 * KIB);

    only_local_link();
    for (int round = 0; round < 20; round++) {
        struct end *sender = NEW_END(.size = 4 * KIB);
        struct end *receiver = NEW_END(.size = 4 * KIB);
        const struct end *joined = NULL;
        uint64_t id = 0;

        join_ends(sender, receiver);
        NEW_END(.size = 4 * KIB, .send_cq = large->send_cq);
        for (int half = 0; half < 2; half++) {
            for (const uint64_t start_ns = ar_now_ns(); ar_now_ns() - start_ns < 5 * AR_MS;) {
                for (int i = 0; i < WINDOW; i++) {
                    POST_RECV(receiver, id + (uint64_t)i, 0, 0);
                    POST(sender, SEND, .id = id + (uint64_t)i);
                }
                if (half && !joined)
                    joined = NEW_END(.size = 4 * KIB, .send_cq = sender->send_cq,
                                     .recv_cq = large->send_cq);
                for (int i = 0; i < WINDOW; i++, id++) {
                    EXPECT_WC(receiver->recv_cq, id, SUCCESS);
                    EXPECT_WC(sender->send_cq, id, SUCCESS);
                }
            }
        }
    }
}
