/* Once a call that ends access has returned, no more bytes land. */
#include "harness/harness.h"

#define SIZE (512 * KIB)
#define ROUNDS 4

enum revocation {
    DEREGISTER,
    DESTROY_QP,
    TO_ERROR,
    TO_RESET,
};

static void revoke_access(struct end *end, enum revocation how)
{
    if (how == DEREGISTER)
        DESTROY(end->buffer->mr);
    else if (how == DESTROY_QP)
        DESTROY(end->qp);
    else
        CHECK_OK(set_state(end, how == TO_ERROR ? IBV_QPS_ERR : IBV_QPS_RESET));
}

/* Keeps two requests in flight until one fails, and returns why. */
static enum ibv_wc_status flood(struct end *end, enum ibv_wr_opcode opcode, size_t length)
{
    struct request request = {.opcode = opcode, .length = length};

    CHECK_OK(post(end, &request));
    for (int done = 1;; done++) {
        CHECK_OK(post(end, &request));

        const enum ibv_wc_status status = NEXT_WC(end->send_cq).status;
        if (status != IBV_WC_SUCCESS)
            return status;
        raise_flag(done);
    }
}

/* Gives every byte a new value, last bytes first, which a late write would spoil. */
static void repaint(struct buffer *buffer)
{
    expect_bytes(buffer, 0, SIZE, ~buffer->seed, 0);
    for (size_t offset = SIZE; offset; offset -= KIB)
        memcpy(buffer->bytes + offset - KIB, buffer->shadow + offset - KIB, KIB);
}

static void revoke_under_fire(enum revocation how, bool stop_writer)
{
    uint64_t random = test_seed();

    if (stop_writer)
        only_local_link();
    for (int round = 0; round < ROUNDS; round++) {
        raise_flag(0);
        struct end *end = CONNECT(.size = SIZE, .impatient = true);

        if (initiator()) {
            const enum ibv_wc_status status = flood(end, IBV_WR_RDMA_WRITE, round ? SIZE : 64);

            CHECK_EQ(status, how == DEREGISTER ? IBV_WC_REM_ACCESS_ERR : IBV_WC_RETRY_EXC_ERR);
            MEET();
            continue;
        }
        AWAIT(peer_flag() > 8);
        sleep_us(draw_below(&random, 500));
        if (stop_writer)
            stop_peer();
        revoke_access(end, how);
        repaint(end->buffer);
        if (stop_writer)
            continue_peer();
        MEET();
        VERIFY(end->buffer);
    }
}

#define REVOKE(title, how)              \
    PAIR(title)                         \
    {                                   \
        revoke_under_fire(how, false);  \
    }                                   \
    PAIR(title##_with_a_stopped_writer) \
    {                                   \
        revoke_under_fire(how, true);   \
    }

REVOKE(deregistration, DEREGISTER)
REVOKE(destroying_the_qp, DESTROY_QP)
REVOKE(move_to_error, TO_ERROR)
REVOKE(move_to_reset, TO_RESET)

PAIR(nothing_lands_in_a_flushed_receive)
{
    for (int round = 0; round < ROUNDS; round++) {
        raise_flag(0);
        struct end *end = CONNECT(.size = SIZE, .impatient = true);

        if (initiator()) {
            CHECK_EQ(flood(end, IBV_WR_SEND, SIZE), IBV_WC_RETRY_EXC_ERR);
        } else {
            for (size_t i = 0; i < DEPTH; i++)
                POST_RECV(end, i, 0, SIZE);
            AWAIT(peer_flag() > 1);
            revoke_access(end, round % 2 ? TO_ERROR : DESTROY_QP);
            repaint(end->buffer);
        }
        MEET();
        VERIFY(end->buffer);
    }
}

PAIR(no_read_response_lands_after_the_initiator_gives_up)
{
    for (enum revocation how = DEREGISTER; how <= TO_RESET; how++) {
        struct end *end = CONNECT(.size = SIZE);

        if (initiator()) {
            for (size_t i = 0; i < 16; i++)
                POST(end, RDMA_READ, .length = SIZE);
            revoke_access(end, how);
            repaint(end->buffer);
            sleep_us(2000);
        }
    }
}

PAIR(read_never_brings_what_was_written_after_deregistration)
{
    struct end *end = CONNECT(.size = SIZE);

    if (target()) {
        AWAIT(peer_flag() > 8);
        DESTROY(end->buffer->mr);
        repaint(end->buffer);
        return;
    }
    expect_from_peer(end, 0, SIZE, 0);
    for (int done = 1;; done++) {
        POST(end, RDMA_READ, .length = SIZE);

        const enum ibv_wc_status status = NEXT_WC(end->send_cq).status;
        if (status != IBV_WC_SUCCESS) {
            CHECK_EQ(status, IBV_WC_REM_ACCESS_ERR);
            break;
        }
        VERIFY(end->buffer);
        raise_flag(done);
    }
    /* What a failed read leaves is undefined. */
    accept_bytes(end->buffer, 0, SIZE);
}

PAIR(old_key_does_not_reach_a_new_region)
{
    struct end *end = CONNECT();

    warm_up(end);
    if (target())
        register_buffer(end->buffer, FULL_ACCESS);
    MEET();
    if (initiator())
        PERFORM_FAILS(end, REM_ACCESS_ERR, RDMA_WRITE, .length = 32 * KIB);
}

PAIR(send_that_waits_is_forgotten_by_a_reset)
{
    struct end *end = CONNECT();

    if (initiator())
        POST(end, SEND, .id = 1, .length = 100);
    reconnect(end);
    CHECK_ALIVE(end);
    EXPECT_EMPTY(end->send_cq);
}

PAIR(send_that_a_stopped_peer_has_not_seen_stays_out_of_the_next_connection)
{
    struct end *end = CONNECT();

    only_local_link();
    CHECK_ALIVE(end);
    POST_RECV(end, 1, 0, 100);
    MEET();
    if (target()) {
        EXPECT_MESSAGE(end, 1, 0, 20, 0);
        return;
    }
    stop_peer();
    POST(end, SEND, .id = 1, .length = 10);
    CHECK_OK(set_state(end, IBV_QPS_RESET));
    advance(end, IBV_QPS_RTS);
    POST(end, SEND, .id = 2, .length = 20);
    continue_peer();
    EXPECT_WC(end->send_cq, 2, SUCCESS);
}

PAIR(access_flags_can_be_withdrawn_in_rts)
{
    struct end *end = CONNECT();
    struct ibv_qp_attr attr = {.qp_access_flags = IBV_ACCESS_REMOTE_READ};

    warm_up(end);
    if (target())
        CHECK_OK(ibv_modify_qp(end->qp, &attr, IBV_QP_ACCESS_FLAGS));
    MEET();
    if (initiator()) {
        POST(end, RDMA_WRITE, .length = 32 * KIB);
        CHECK(NEXT_WC(end->send_cq).status != IBV_WC_SUCCESS);
    }
}
