/* A process that forks: the parent's traffic goes on, and the child is a process of its own. */
#include <sys/prctl.h>

#include "harness/harness.h"

#define SIZE (256 * KIB)

static void scribble(void *argument)
{
    struct buffer *buffer = argument;

    VERIFY(buffer);
    store_bytes(buffer, 0, buffer->size, 99, 0);
    sleep_us(2000);
    VERIFY(buffer);
}

static void write_all(struct end *end, size_t from)
{
    MEET();
    if (initiator())
        PERFORM(end, RDMA_WRITE, .local = from, .length = SIZE - from);
    else
        expect_from_peer(end, 0, SIZE - from, from);
    MEET();
    VERIFY(end->buffer);
}

PAIR(child_has_a_private_copy_of_registered_memory)
{
    struct end *end = CONNECT(.size = SIZE);

    warm_up(end);
    for (size_t i = 0; i < 3; i++) {
        write_all(end, 2 * i);

        const pid_t child = start_child(scribble, end->buffer);
        write_all(end, 2 * i + 1);
        expect_child_success(child);
        VERIFY(end->buffer);
    }
}

static void do_nothing(void *argument)
{
    (void)argument;
}

PAIR(no_write_or_atomic_is_lost_to_a_fork)
{
    for (int round = 0; round < 4; round++) {
        struct end *end = NEW_END(.size = SIZE);
        uint64_t count = 0;

        raise_flag(0);
        store_word(end->buffer, 0, 0);
        warm_up(connect_end(end));
        if (target()) {
            AWAIT(peer_flag());
            expect_child_success(start_child(do_nothing, NULL));
            raise_flag(1);
            count = exchange_number(0);
            expect_word(end->buffer, 0, count);
            for (size_t i = count - ar_min(count, SIZE / 8); i < count; i++)
                expect_from_peer(end, 8 + i * 8 % (SIZE - 8), 8, 8 + i % 1000);
            continue;
        }
        for (; !peer_flag(); count++) {
            POST(end, RDMA_WRITE, .local = 8 + count % 1000, .remote = 8 + count * 8 % (SIZE - 8),
                 .length = 8, .unsignaled = true);
            PERFORM(end, ATOMIC_FETCH_AND_ADD, .compare_add = 1);
            CHECK_EQ(load_word(end->buffer, 0), count);
            raise_flag(1);
        }
        accept_bytes(end->buffer, 0, 8);
        exchange_number(count);
    }
}

static void connect_afresh(void *argument)
{
    const struct end *inherited = argument;

    open_device();
    struct end *end = CONNECT();
    CHECK(end->qp->qp_num != inherited->qp->qp_num);
    /* Passive, so this takes a progress thread of the child's own. */
    MEET();
    expect_from_peer(end, 0, 100, 0);
    CHECK_ALIVE(end);
    VERIFY(end->buffer);
}

PAIR(child_opens_the_device_afresh)
{
    struct end *first = CONNECT();

    CHECK_ALIVE(first);
    if (target()) {
        expect_child_success(start_child(connect_afresh, first));
    } else {
        struct end *second = CONNECT();

        PERFORM(second, RDMA_WRITE, .length = 100);
        MEET();
        CHECK_ALIVE(second);
    }
    CHECK_ALIVE(first);
}

/* Whatever these calls answer, they must return. */
static void misuse_inherited(void *argument)
{
    struct end *end = argument;
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;
    struct ibv_wc wc;

    post(end, REQUEST(RDMA_WRITE, .length = 100));
    post_recv(end, 2, 0, 100);
    ibv_poll_cq(end->recv_cq, 1, &wc);
    ibv_req_notify_cq(end->recv_cq, 0);
    ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init);
    ibv_resize_cq(end->send_cq, 1000);
    set_state(end, IBV_QPS_ERR);
    ibv_reg_mr(dev.pd, end->buffer->bytes, 8, 0);
    ibv_destroy_qp(end->qp);
    ibv_dereg_mr(end->buffer->mr);
    ibv_destroy_cq(end->recv_cq);
    ibv_dealloc_pd(dev.pd);
    ibv_close_device(dev.context);
}

PAIR(calls_on_inherited_objects_do_not_harm_the_parent)
{
    only_anyrdma();
    struct end *end = CONNECT(.size = SIZE);

    warm_up(end);
    POST_RECV(end, 1, 1000, 8);
    PERFORM(end, SEND, .length = 8);
    expect_child_success(start_child(misuse_inherited, end));
    EXPECT_MESSAGE(end, 1, 1000, 8, 0);
    CHECK_ALIVE(end);
    store_bytes(end->buffer, 0, SIZE, end->buffer->seed, 0);
    write_all(end, 1);
}

static void linger(void *argument)
{
    char byte = 0;

    /* Outlives its parent, until the initiator closes the side channel. */
    prctl(PR_SET_PDEATHSIG, 0);
    MEET();
    exchange(&byte, &byte, 1);
    (void)argument;
}

PAIR(child_does_not_keep_a_dead_parent_alive)
{
    char byte = 0;

    only_anyrdma();
    struct end *end = CONNECT(.impatient = true);
    warm_up(end);
    CHECK_ALIVE(end);
    if (target()) {
        start_child(linger, NULL);
        await_death();
    }
    MEET();
    kill_peer();
    PERFORM_FAILS(end, RETRY_EXC_ERR, SEND, .length = 8);
    exchange(&byte, &byte, 1);
}

static atomic_bool stop;

static void *keep_busy(void *argument)
{
    struct end *end = argument;

    while (!stop) {
        DESTROY(OWN(ibv_reg_mr(dev.pd, end->buffer->bytes, 100, 0)));
        PERFORM(end, RDMA_WRITE, .length = 0);
    }
    return NULL;
}

static void use_device_briefly(void *argument)
{
    const struct end *inherited = argument;
    struct ibv_device **list = ibv_get_device_list(NULL);
    struct ibv_context *context = ibv_open_device(inherited->qp->context->device);
    struct ibv_wc wc;

    ibv_poll_cq(inherited->send_cq, 1, &wc);
    CHECK(list && context && ibv_create_cq(context, 1, NULL, NULL, 0));
    CHECK(ibv_reg_mr(ibv_alloc_pd(context), &wc, sizeof(wc), 0));
}

SOLO(fork_while_another_thread_is_inside_the_device)
{
    pthread_t thread = 0;

#ifdef __SANITIZE_ADDRESS__
    skip("AddressSanitizer's allocator can stay locked in a child, if another thread allocates");
#endif
    only_anyrdma();
    struct end *end = NEW_END();
    join_ends(end, end);
    CHECK_OK(pthread_create(&thread, NULL, keep_busy, end));
    for (int i = 0; i < 10; i++)
        expect_child_success(start_child(use_device_briefly, end));
    stop = true;
    CHECK_OK(pthread_join(thread, NULL));
}
