/* Which error wins when several apply, where it is reported, and what is no error at all. */
#include "harness/harness.h"

#define SIZE (64 * KIB)

/* An adapter looks at the lkey of a read or an atomic only when the response comes. */
PAIR(remote_error_of_a_fetch_comes_before_its_local_one)
{
    static const enum ibv_wr_opcode fetches[] = {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD};
    struct end *end = CONNECT();

    for (size_t i = 0; i < ar_countof(fetches); i++) {
        const struct request request = {fetches[i], .length = 8, .lkey = BAD_KEY, .rkey = BAD_KEY};

        if (initiator())
            AT(perform(end, &request, IBV_WC_REM_ACCESS_ERR));
        reconnect(end);
    }
}

PAIR(atomic_with_a_bad_lkey_has_taken_effect)
{
    struct end *end = CONNECT();

    store_word(end->buffer, 0, 40);
    MEET();
    if (initiator())
        PERFORM_FAILS(end, LOC_PROT_ERR, ATOMIC_FETCH_AND_ADD, .compare_add = 2, .lkey = BAD_KEY);
    else
        expect_word(end->buffer, 0, 42);
}

PAIR(local_error_of_a_write_comes_before_its_remote_one)
{
    struct end *end = CONNECT();

    if (initiator())
        PERFORM_FAILS(end, LOC_PROT_ERR, RDMA_WRITE, .length = 8, .lkey = BAD_KEY, .rkey = BAD_KEY);
    MEET();
    if (target())
        CHECK_EQ(state_of(end), IBV_QPS_RTS);
}

/* Only the last packet of a write takes the receive. */
PAIR(refused_write_with_immediate_fails_its_receive_if_it_is_one_packet)
{
    only_anyrdma();
    struct end *end = CONNECT();

    for (size_t length = 8; length <= SIZE / 2; length *= SIZE / 16) {
        if (target())
            POST_RECV(end, 1, 0, 0);
        MEET();
        if (initiator())
            PERFORM_FAILS(end, REM_ACCESS_ERR, RDMA_WRITE_WITH_IMM, .length = length,
                          .rkey = BAD_KEY);
        else if (length == 8)
            EXPECT_WC(end->recv_cq, 1, LOC_ACCESS_ERR);
        else
            EXPECT_WC(end->recv_cq, 1, WR_FLUSH_ERR);
        reconnect(end);
    }
}

PAIR(receive_is_checked_only_for_the_bytes_that_land)
{
    struct end *end = CONNECT(.size = SIZE);
    struct ibv_sge past_the_end = sge_of(end->buffer, SIZE - 100, 100);
    struct ibv_sge list[] = {sge_of(end->buffer, 0, 100), {8, 100, BAD_KEY}};

    past_the_end.length += 100;
    if (target()) {
        CHECK_OK(post_recv_list(end, 1, &past_the_end, 1));
        CHECK_OK(post_recv_list(end, 2, list, 2));
        CHECK_OK(post_recv_list(end, 3, list + 1, 1));
        CHECK_OK(post_recv_list(end, 4, &past_the_end, 1));
    }
    MEET();
    if (initiator()) {
        PERFORM(end, SEND, .length = 100);
        PERFORM(end, SEND, .length = 100);
        PERFORM(end, SEND, .length = 0);
        PERFORM_FAILS(end, REM_OP_ERR, SEND, .length = 101);
    } else {
        EXPECT_MESSAGE(end, 1, SIZE - 100, 100, 0);
        EXPECT_MESSAGE(end, 2, 0, 100, 0);
        EXPECT_WC(end->recv_cq, 3, SUCCESS);
        EXPECT_WC(end->recv_cq, 4, LOC_PROT_ERR);
    }
}
