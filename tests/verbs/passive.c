/* Work completes while the target, or the initiator, makes no call. */
#include "harness/harness.h"

#define AREA (512 * KIB)

static void use_every_operation(struct end *end)
{
    for (size_t length = 8; length <= AREA; length *= 16) {
        PERFORM(end, RDMA_WRITE, .local = 1, .remote = AREA, .length = length);
        PERFORM(end, RDMA_READ, .local = 2 * AREA, .length = length);
        PERFORM(end, SEND, .local = 2, .length = length);
    }
    expect_from_peer(end, 2 * AREA, AREA, 0);
    PERFORM(end, ATOMIC_FETCH_AND_ADD, .local = 2 * AREA);
}

static struct end *connect_with_receives(void)
{
    struct end *end = CONNECT(.size = 3 * AREA);

    for (size_t length = 8; target() && length <= AREA; length *= 16)
        POST_RECV(end, length, 2 * AREA, length);
    return end;
}

static void check_target(struct end *end)
{
    /* The bytes are there before the first poll. */
    expect_from_peer(end, AREA, AREA, 1);
    expect_from_peer(end, 2 * AREA, AREA, 2);
    VERIFY(end->buffer);
    for (size_t length = 8; length <= AREA; length *= 16)
        EXPECT_MESSAGE(end, length, 2 * AREA, length, 2);
}

PAIR(target_sleeps)
{
    struct end *end = connect_with_receives();

    if (initiator())
        use_every_operation(end);
    MEET();
    if (target())
        check_target(end);
}

PAIR(target_computes)
{
    struct end *end = connect_with_receives();

    if (initiator()) {
        use_every_operation(end);
        raise_flag(1);
        return;
    }
    while (!peer_flag())
        ar_cpu_relax();
    check_target(end);
}

PAIR(target_stops_polling_without_warning)
{
    struct end *end = CONNECT();
    uint64_t random = test_seed();
    struct ibv_wc wc;

    for (int round = 1; round <= 40; round++) {
        const uint64_t delay_us = draw_below(&random, 1500);

        if (initiator()) {
            AWAIT(peer_flag() == round);
            sleep_us(delay_us);
            PERFORM(end, SEND, .local = (size_t)round, .length = 8);
            MEET();
            continue;
        }
        POST_RECV(end, 1, 0, 8);
        for (int i = 0; i < 200; i++)
            CHECK(!poll_one(end->recv_cq, &wc));
        raise_flag(round);
        MEET();
        EXPECT_MESSAGE(end, 1, 0, 8, (size_t)round);
    }
}

PAIR(initiator_posts_and_never_calls_again)
{
    struct end *end = CONNECT(.size = 8 * AREA);

    if (initiator()) {
        /* More than any ring holds, and the send has to wait for its receive. */
        POST(end, RDMA_WRITE, .length = 4 * AREA, .unsignaled = true);
        POST(end, SEND, .local = 1, .length = 3 * AREA, .unsignaled = true);
        POST(end, SEND, .local = 2, .length = 8, .unsignaled = true);
        MEET();
        return;
    }
    MEET();
    sleep_us(3000);
    POST_RECV(end, 1, 4 * AREA, 3 * AREA);
    POST_RECV(end, 2, 7 * AREA, 8);
    EXPECT_MESSAGE(end, 1, 4 * AREA, 3 * AREA, 1);
    EXPECT_MESSAGE(end, 2, 7 * AREA, 8, 2);
    expect_from_peer(end, 0, 4 * AREA, 0);
}

PAIR(both_sides_spin_on_memory)
{
    struct end *end = CONNECT();

    for (uint64_t turn = 1; turn < DEPTH; turn++) {
        if (turn % 2 == (uint64_t)rank) {
            store_word(end->buffer, 8 * turn, turn);
            POST(end, RDMA_WRITE, .local = 8 * turn, .length = 8, .unsignaled = true);
        } else {
            AWAIT(load_word(end->buffer, 0) == turn);
            expect_word(end->buffer, 0, turn);
        }
    }
}

PAIR(target_polls_only_another_cq)
{
    struct end *end = connect_with_receives();
    struct ibv_cq *other = new_cq(1, NULL);
    struct ibv_wc wc;

    if (initiator()) {
        use_every_operation(end);
        raise_flag(1);
        return;
    }
    UNTIL(peer_flag())
        CHECK(!poll_one(other, &wc));
    check_target(end);
}

PAIR(send_completes_after_the_receiver_polled_once_and_left)
{
    struct end *end = CONNECT();

    for (size_t i = 0; i < 20; i++) {
        if (initiator()) {
            PERFORM(end, SEND, .local = i, .length = 16);
        } else {
            POST_RECV(end, i, 0, 16);
            EXPECT_MESSAGE(end, i, 0, 16, i);
        }
        MEET();
    }
}

PAIR(send_succeeds_though_the_receiver_destroys_its_qp_at_once)
{
    struct buffer *buffer = new_buffer(4 * KIB);

    for (size_t i = 0; i < 10; i++) {
        struct end *end = CONNECT(.buffer = buffer);

        if (initiator()) {
            PERFORM(end, SEND, .local = i, .length = 16);
        } else {
            POST_RECV(end, i, 0, 16);
            EXPECT_MESSAGE(end, i, 0, 16, i);
            DESTROY(end->qp);
        }
    }
}
