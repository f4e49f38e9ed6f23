/*
 * Large requests to a target that polls, and so has a core to copy a part of them. Whoever copies,
 * a completion means that all is done, and a revocation that no more will be.
 */
#include "harness/harness.h"

#define SIZE (2 * MIB)

static const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND};

/* Polls without a pause until the initiator's flag has this value. Keeps a receive posted. */
static void serve_until(struct end *end, int flag)
{
    const uint64_t start_ns = ar_now_ns();
    struct ibv_wc wc;

    while (peer_flag() < flag) {
        CHECK(ar_now_ns() - start_ns < PATIENCE_NS);
        if (!poll_one(end->recv_cq, &wc) || wc.status != IBV_WC_SUCCESS)
            continue;
        CHECK(!has_foreign_word(end->buffer->bytes, wc.byte_len));
        POST_RECV(end, 0, 0, SIZE);
    }
}

/* Gives every byte a new value, last bytes first, since a late copy ends with those. */
static void repaint(struct buffer *buffer, size_t length, uint64_t seed)
{
    expect_bytes(buffer, 0, length, seed, 0);
    for (size_t part = 0; length; length -= part) {
        part = ar_min(length, 4 * KIB);
        memcpy(buffer->bytes + length - part, buffer->shadow + length - part, part);
    }
}

static void perform_across_a_stop(struct end *end, const struct request *request, bool stops_target,
                                  uint64_t pause_us)
{
    CHECK_OK(post(end, request));
    if (stops_target) {
        stop_peer();
        sleep_us(pause_us);
        continue_peer();
    }
    EXPECT_WC(end->send_cq, 0, SUCCESS);
}

/* The initiator uses its buffer again the moment that a request completes. */
static void reuse_at_once(bool stops_target)
{
    struct end *end = CONNECT(.size = SIZE);
    uint64_t random = test_seed();

    take_own_core();
    POST_RECV(end, 0, 0, SIZE);
    for (int round = 1; round <= (dev.is_local ? 45 : 6); round++) {
        const size_t length = 32 * KIB + draw_below(&random, (SIZE - 32 * KIB) >> round % 5);
        const struct request request = {.opcode = opcodes[round % 3], .length = length};
        const bool is_source = target() == (request.opcode == IBV_WR_RDMA_READ);
        const uint64_t pause_us = draw_below(&random, 500);

        note("round %d, %zu bytes", round, length);
        if (is_source)
            store_bytes(end->buffer, 0, length, (uint64_t)round, 0);
        else
            expect_bytes(end->buffer, 0, length, (uint64_t)round, 0);
        if (target()) {
            raise_flag(round);
            serve_until(end, round);
        } else {
            AWAIT(peer_flag() == round);
            perform_across_a_stop(end, &request, stops_target, pause_us);
            VERIFY_RANGE(end->buffer, length - 4 * KIB, 4 * KIB);
            if (!is_source)
                VERIFY_RANGE(end->buffer, 0, length);
            repaint(end->buffer, length, ~(uint64_t)round);
            /* The target has taken the message before this one arrives. */
            PERFORM(end, SEND);
            raise_flag(round);
        }
        VERIFY(end->buffer);
    }
}

PAIR(buffers_are_free_once_a_request_completes)
{
    reuse_at_once(false);
}

PAIR(target_is_stopped_in_the_middle)
{
    only_local_link();
    reuse_at_once(true);
}

PAIR(later_requests_wait_for_both_halves)
{
    struct end *end = CONNECT(.size = 2 * SIZE);
    uint64_t random = test_seed();

    take_own_core();
    for (int round = 1; round <= (dev.is_local ? 30 : 3); round++) {
        struct ibv_wc wc;

        note("round %d", round);
        POST_RECV(end, 0, 0, 0);
        MEET();
        for (size_t i = 0; i < 6; i++) {
            const size_t length = i % 2 ? 1 + draw_below(&random, 64) : SIZE / 2 >> i;
            /* A device may split only what is aligned alike at both ends. */
            const size_t alignment = round % 4 ? 64 : 1;
            const size_t from = ar_align_down(draw_below(&random, SIZE / 2), alignment);
            const size_t to =
                ar_align_down(draw_below(&random, i % 2 ? SIZE / 2 >> i : KIB), alignment);

            if (initiator())
                POST(end, RDMA_WRITE, .local = from, .remote = to, .length = length,
                     .unsignaled = true);
            else
                expect_from_peer(end, to, length, from);
        }
        if (initiator()) {
            PERFORM(end, SEND);
            continue;
        }
        for (const uint64_t start_ns = ar_now_ns(); !poll_one(end->recv_cq, &wc);)
            CHECK(ar_now_ns() - start_ns < PATIENCE_NS);
        CHECK_EQ(wc.status, IBV_WC_SUCCESS);
        VERIFY_RANGE(end->buffer, 0, SIZE);
    }
}

/* Returns with requests in flight, or with the status of one that failed. */
static enum ibv_wc_status flood(struct end *end, enum ibv_wr_opcode opcode, int count)
{
    const struct request request = {.opcode = opcode, .length = SIZE};

    CHECK_OK(post(end, &request));
    for (int done = 1; done <= count; done++) {
        CHECK_OK(post(end, &request));

        const enum ibv_wc_status status = NEXT_WC(end->send_cq).status;
        if (status != IBV_WC_SUCCESS)
            return status;
        raise_flag(done);
    }
    return IBV_WC_SUCCESS;
}

static struct end *connect_for_a_flood(void)
{
    raise_flag(0);

    struct end *end = NEW_END(.size = SIZE, .impatient = true);
    advance(end, IBV_QPS_INIT);
    POST_RECV(end, 0, 0, SIZE);
    return connect_end(end);
}

enum revocation {
    DEREGISTER,
    DESTROY_QP,
    TO_ERROR,
};

/* Nine rounds pair each with each opcode. */
static enum revocation revocation_in(int round)
{
    return (enum revocation)(round / 3);
}

static void revoke_access(struct end *end, int round)
{
    if (revocation_in(round) == DEREGISTER)
        DESTROY(end->buffer->mr);
    else if (revocation_in(round) == DESTROY_QP)
        DESTROY(end->qp);
    else
        CHECK_OK(set_state(end, IBV_QPS_ERR));
}

/* The target may hold a part of the work, which it must then neither store nor fetch. */
static void revoke_at_the_initiator(bool stops_target)
{
    only_local_link();
    take_own_core();
    start_listening();
    for (int round = 0; round < 9; round++) {
        struct end *end = connect_for_a_flood();

        note("round %d", round);
        if (target()) {
            serve_until(end, INT32_MAX);
            CHECK_OK(set_state(end, IBV_QPS_ERR));
            /* What a receive holds that has not completed is undefined. */
            CHECK(opcodes[round % 3] == IBV_WR_SEND || !has_foreign_word(end->buffer->bytes, SIZE));
            accept_bytes(end->buffer, 0, SIZE);
        } else {
            CHECK_OK(flood(end, opcodes[round % 3], 3));
            if (stops_target)
                stop_peer();
            revoke_access(end, round);
            paint_foreign(end->buffer->bytes, SIZE);
            accept_bytes(end->buffer, 0, SIZE);
            continue_peer();
            sleep_us(2000);
            raise_flag(INT32_MAX);
        }
        MEET();
        VERIFY(end->buffer);
    }
    stop_listening();
}

PAIR(initiator_revokes)
{
    revoke_at_the_initiator(false);
}

PAIR(initiator_revokes_beside_a_stopped_target)
{
    revoke_at_the_initiator(true);
}

PAIR(target_revokes)
{
    only_local_link();
    take_own_core();
    start_listening();
    for (int round = 0; round < 9; round++) {
        struct end *end = connect_for_a_flood();

        note("round %d", round);
        if (initiator()) {
            CHECK(flood(end, opcodes[round % 3], INT32_MAX - 1) != IBV_WC_SUCCESS);
            CHECK(!has_foreign_word(end->buffer->bytes, SIZE));
            accept_bytes(end->buffer, 0, SIZE);
        } else {
            serve_until(end, 3);
            revoke_access(end, round);
            paint_foreign(end->buffer->bytes, SIZE);
            accept_bytes(end->buffer, 0, SIZE);
            /* A send that found no receive would wait for ever. */
            if (revocation_in(round) == DEREGISTER && opcodes[round % 3] == IBV_WR_SEND) {
                sleep_us(2000);
                CHECK_OK(set_state(end, IBV_QPS_ERR));
            }
        }
        MEET();
        VERIFY(end->buffer);
    }
    stop_listening();
}

static void *kill_peer_soon(void *unused)
{
    uint64_t random = test_seed();

    sleep_us(2000 + draw_below(&random, 2000));
    kill_peer();
    return unused;
}

GROUP(targets_are_killed_in_the_middle, 4)
{
    only_local_link();
    if (target()) {
        serve_until(connect_for_a_flood(), INT32_MAX);
        await_death();
    }
    start_listening();
    for (int number = 1; number < 4; number++) {
        pthread_t killer = 0;

        talk_to(number);
        struct end *end = connect_for_a_flood();
        CHECK_OK(pthread_create(&killer, NULL, kill_peer_soon, NULL));
        CHECK_EQ(flood(end, opcodes[number % 3], INT32_MAX - 1), IBV_WC_RETRY_EXC_ERR);
        CHECK_OK(pthread_join(killer, NULL));
        DESTROY(end->buffer->mr);
        repaint(end->buffer, SIZE, 5);
    }
    stop_listening();
}

/* Here process 0 is the one that serves. */
GROUP(initiators_are_killed_in_the_middle, 4)
{
    only_local_link();
    if (rank) {
        flood(connect_for_a_flood(), opcodes[rank % 3], INT32_MAX - 1);
        await_death();
    }
    start_listening();
    for (int number = 1; number < 4; number++) {
        talk_to(number);
        struct end *end = connect_for_a_flood();
        serve_until(end, 3 + number);
        kill_peer();
        DESTROY(end->qp);
        DESTROY(end->buffer->mr);
        repaint(end->buffer, SIZE, 5);
    }
    stop_listening();
}
