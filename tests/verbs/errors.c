/* Requests that end in an error completion, and what follows. No failed request moves a byte. */
#include "harness/harness.h"

#define SIZE (64 * KIB)

static const enum ibv_wr_opcode one_sided[] = {
    IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP};

/* The target refuses the request, which takes both QPs to ERR. Reconnects them. */
static void expect_refusal(struct end *end, struct request request, enum ibv_wc_status status)
{
    note("opcode %d, %zu bytes", request.opcode, request.length);
    request.compare_add = 1;
    if (initiator()) {
        AT(perform(end, &request, status));
        CHECK_EQ(state_of(end), IBV_QPS_ERR);
    } else if (dev.is_anyrdma) {
        AWAIT(state_of(end) == IBV_QPS_ERR);
    }
    reconnect(end);
    VERIFY(end->buffer);
}

static void expect_no_access(struct end *end, struct request request)
{
    for (size_t i = 0; i < ar_countof(one_sided); i++) {
        request.opcode = one_sided[i];
        request.length = 8;
        expect_refusal(end, request, IBV_WC_REM_ACCESS_ERR);
        request.length = SIZE / 2;
        if (i < 2)
            expect_refusal(end, request, IBV_WC_REM_ACCESS_ERR);
    }
}

PAIR(wrong_rkey)
{
    struct end *end = CONNECT();

    warm_up(end);
    expect_no_access(end, (struct request){.rkey = BAD_KEY});
    expect_no_access(end, (struct request){.rkey = (uint32_t)end->peer.memory.rkey ^ 1});
    CHECK_ALIVE(end);
}

PAIR(rkey_of_another_pd)
{
    struct end *end = CONNECT();
    struct buffer *other = plain_buffer(SIZE);

    other->mr = OWN(ibv_reg_mr(OWN(ibv_alloc_pd(dev.context)), other->bytes, SIZE, FULL_ACCESS));
    share(end, remote_of(other));
    expect_no_access(end, (struct request){0});
}

PAIR(remote_range_out_of_bounds)
{
    struct end *end = CONNECT();

    warm_up(end);
    expect_no_access(end, (struct request){.remote = SIZE});
    expect_no_access(end, (struct request){.remote = (size_t)-8});
    expect_no_access(end, (struct request){.remote = (size_t)-8 - end->peer.memory.addr});
    expect_refusal(end, *REQUEST(RDMA_WRITE, .remote = 1, .length = SIZE), IBV_WC_REM_ACCESS_ERR);
    expect_refusal(end, *REQUEST(RDMA_READ, .remote = SIZE - 1, .length = 2),
                   IBV_WC_REM_ACCESS_ERR);
}

static const unsigned rights[] = {IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ,
                                  IBV_ACCESS_REMOTE_ATOMIC, IBV_ACCESS_REMOTE_ATOMIC};

PAIR(region_lacks_the_right)
{
    struct end *end = CONNECT();

    for (size_t i = 0; i < ar_countof(one_sided); i++) {
        register_buffer(end->buffer, FULL_ACCESS & ~rights[i]);
        share(end, remote_of(end->buffer));
        if (rights[i] != IBV_ACCESS_REMOTE_READ)
            warm_up(end);
        expect_refusal(end, (struct request){.opcode = one_sided[i], .length = SIZE},
                       IBV_WC_REM_ACCESS_ERR);
    }
}

PAIR(qp_lacks_the_right)
{
    for (size_t i = 0; i < ar_countof(one_sided); i++) {
        struct end *end = CONNECT(.denied_access = rights[i]);

        if (target())
            continue;
        CHECK_OK(post(end, &(struct request){.opcode = one_sided[i], .length = SIZE}));
        /* Adapters differ: the rules allow either. */
        const enum ibv_wc_status status = NEXT_WC(end->send_cq).status;
        CHECK(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR);
    }
}

static void expect_local_fault(struct end *end, struct request request)
{
    note("opcode %d, %zu bytes", request.opcode, request.length);
    if (target())
        POST_RECV(end, 1, 0, SIZE);
    MEET();
    if (initiator()) {
        AT(perform(end, &request, IBV_WC_LOC_PROT_ERR));
        CHECK_EQ(state_of(end), IBV_QPS_ERR);
    }
    MEET();
    if (target())
        CHECK_EQ(state_of(end), IBV_QPS_RTS);
    reconnect(end);
}

PAIR(wrong_lkey_pd_or_bounds)
{
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};
    struct end *end = CONNECT();
    struct ibv_mr *foreign =
        OWN(ibv_reg_mr(OWN(ibv_alloc_pd(dev.context)), end->buffer->bytes, SIZE, FULL_ACCESS));

    for (size_t i = 0; i < ar_countof(opcodes); i++) {
        const enum ibv_wr_opcode opcode = opcodes[i];

        expect_local_fault(end, (struct request){.opcode = opcode, .length = 8, .lkey = BAD_KEY});
        expect_local_fault(
            end, (struct request){.opcode = opcode, .length = SIZE, .lkey = foreign->lkey});
        expect_local_fault(end, (struct request){.opcode = opcode, .local = SIZE - 7, .length = 8});
        expect_local_fault(end, (struct request){.opcode = opcode, .local = -1UL, .length = 8});
    }
}

PAIR(results_need_local_write_access)
{
    struct end *end = CONNECT();

    if (initiator())
        register_buffer(end->buffer, 0);
    expect_local_fault(end, *REQUEST(RDMA_READ, .length = 8));
    expect_local_fault(end, *REQUEST(RDMA_READ, .length = SIZE));
    expect_local_fault(end, *REQUEST(ATOMIC_FETCH_AND_ADD, .compare_add = 0));
}

static void overfill_receive(struct end *end, size_t room, size_t length)
{
    note("%zu bytes into %zu", length, room);
    if (initiator()) {
        MEET();
        PERFORM_FAILS(end, REM_INV_REQ_ERR, SEND, .length = length);
    } else {
        POST_RECV(end, 1, 0, room);
        POST_RECV(end, 2, 0, SIZE);
        MEET();
        EXPECT_WC(end->recv_cq, 1, LOC_LEN_ERR);
        EXPECT_WC(end->recv_cq, 2, WR_FLUSH_ERR);
        /* The part that fits may have landed. */
        accept_bytes(end->buffer, 0, room);
    }
    CHECK_EQ(state_of(end), IBV_QPS_ERR);
    reconnect(end);
    VERIFY(end->buffer);
}

PAIR(receive_too_short)
{
    struct end *end = CONNECT();

    overfill_receive(end, 0, 1);
    overfill_receive(end, 99, 100);
    overfill_receive(end, SIZE - 1, SIZE);
}

PAIR(receive_with_a_bad_list)
{
    struct end *end = CONNECT();
    struct ibv_mr *read_only = OWN(ibv_reg_mr(dev.pd, end->buffer->bytes, SIZE, 0));
    const uintptr_t start = (uintptr_t)end->buffer->bytes;
    struct ibv_sge lists[] = {
        {start, 100, BAD_KEY}, {start, 100, read_only->lkey}, sge_of(end->buffer, SIZE - 50, 100)};

    for (size_t i = 0; i < ar_countof(lists); i++) {
        if (initiator()) {
            PERFORM_FAILS(end, REM_OP_ERR, SEND, .length = 100);
        } else {
            CHECK_OK(post_recv_list(end, i, &lists[i], 1));
            EXPECT_WC(end->recv_cq, i, LOC_PROT_ERR);
        }
        reconnect(end);
    }
}

PAIR(earlier_requests_succeed_and_later_ones_are_flushed)
{
    struct end *end = CONNECT();

    warm_up(end);
    if (target()) {
        expect_from_peer(end, 0, 9000, 1);
        return;
    }
    POST_RECV(end, 10, 0, 8);
    POST(end, RDMA_WRITE, .id = 1, .local = 1, .length = 9000);
    POST(end, RDMA_WRITE, .id = 2, .local = 1, .length = 8, .unsignaled = true);
    POST(end, RDMA_WRITE, .id = 3, .length = 8, .rkey = BAD_KEY, .unsignaled = true);
    POST(end, RDMA_WRITE, .id = 4, .length = SIZE, .unsignaled = true);
    POST(end, RDMA_READ, .id = 5, .length = 8);
    EXPECT_WC(end->send_cq, 1, SUCCESS);
    EXPECT_WC(end->send_cq, 3, REM_ACCESS_ERR);
    EXPECT_WC(end->send_cq, 4, WR_FLUSH_ERR);
    EXPECT_WC(end->send_cq, 5, WR_FLUSH_ERR);
    EXPECT_WC(end->recv_cq, 10, WR_FLUSH_ERR);
}

PAIR(local_error_waits_for_earlier_requests)
{
    struct end *end = CONNECT();

    if (initiator()) {
        POST(end, SEND, .id = 1, .length = 8);
        POST(end, SEND, .id = 2, .length = 8, .lkey = BAD_KEY);
        MEET();
        EXPECT_WC(end->send_cq, 1, SUCCESS);
        EXPECT_WC(end->send_cq, 2, LOC_PROT_ERR);
    } else {
        MEET();
        POST_RECV(end, 1, 0, 8);
        EXPECT_MESSAGE(end, 1, 0, 8, 0);
    }
}

PAIR(rnr_retries_run_out)
{
    struct end *end = CONNECT(.one_rnr_retry = true);

    if (initiator())
        PERFORM_FAILS(end, RNR_RETRY_EXC_ERR, SEND, .length = SIZE);
    MEET();
    CHECK_EQ(state_of(end), initiator() ? IBV_QPS_ERR : IBV_QPS_RTS);
    reconnect(end);
    if (initiator())
        PERFORM_FAILS(end, RNR_RETRY_EXC_ERR, RDMA_WRITE_WITH_IMM, .length = 0);
}

PAIR(rnr_retry_of_seven_waits_for_ever)
{
    struct end *end = CONNECT(.impatient = true);

    if (initiator()) {
        for (size_t i = 0; i < 8; i++)
            POST(end, SEND, .id = i, .local = i, .length = 5000);
        /* A peer on a busy machine may take longer than any fixed time to refuse the first. */
        do
            sleep_us(20000);
        while (dev.is_anyrdma && !counter("rnr_retries"));
        MEET();
        for (size_t i = 0; i < 8; i++)
            EXPECT_WC(end->send_cq, i, SUCCESS);
        return;
    }
    MEET();
    for (size_t i = 0; i < 8; i++) {
        POST_RECV(end, i, 0, 5000);
        EXPECT_MESSAGE(end, i, 0, 5000, i);
    }
}

static void recover_from_sqe(enum ibv_qp_type type)
{
    struct end *end = CONNECT(.type = type);

    POST_RECV(end, 7, 1000, 100);
    MEET();
    if (initiator()) {
        POST(end, SEND, .id = 1, .length = 8, .lkey = BAD_KEY);
        POST(end, SEND, .id = 2, .length = 8);
        EXPECT_WC(end->send_cq, 1, LOC_PROT_ERR);
        EXPECT_WC(end->send_cq, 2, WR_FLUSH_ERR);
        CHECK_EQ(state_of(end), IBV_QPS_SQE);
        MEET();
        /* It still receives. */
        EXPECT_MESSAGE(end, 7, 1000, 20, 0);
        CHECK_OK(set_state(end, IBV_QPS_RTS));
        PERFORM(end, SEND, .length = 30);
    } else {
        MEET();
        PERFORM(end, SEND, .length = 20);
        EXPECT_MESSAGE(end, 7, 1000, 30, 0);
    }
}

PAIR(uc_send_error_leads_to_sqe)
{
    recover_from_sqe(IBV_QPT_UC);
}

PAIR(uc_send_that_fails_half_way_leaves_nothing_behind)
{
    only_local_link();
    struct end *end = CONNECT(.type = IBV_QPT_UC, .size = MIB);

    if (target()) {
        POST_RECV(end, 1, 0, MIB);
        POST_RECV(end, 2, 0, MIB);
        MEET();
        EXPECT_MESSAGE(end, 1, 0, 8, 0);
        MEET();
        MEET();
        CHECK_EQ(EXPECT_WC(end->recv_cq, 2, SUCCESS).byte_len, 30);
        accept_bytes(end->buffer, 0, MIB);
        return;
    }
    struct ibv_mr *mr = OWN(ibv_reg_mr(dev.pd, end->buffer->bytes, MIB, 0));

    MEET();
    PERFORM(end, SEND, .length = 8);
    MEET();
    stop_peer();
    POST(end, SEND, .id = 1, .length = MIB, .lkey = mr->lkey);
    DESTROY(mr);
    continue_peer();
    EXPECT_WC(end->send_cq, 1, LOC_PROT_ERR);
    CHECK_OK(set_state(end, IBV_QPS_RTS));
    PERFORM(end, SEND, .length = 30);
    MEET();
}

PAIR(ud_send_error_leads_to_sqe)
{
    recover_from_sqe(IBV_QPT_UD);
}

PAIR(uc_drops_a_bad_write_in_silence)
{
    struct end *end = CONNECT(.type = IBV_QPT_UC);

    if (initiator()) {
        PERFORM(end, RDMA_WRITE, .length = 8, .rkey = BAD_KEY);
        PERFORM(end, RDMA_WRITE, .remote = SIZE - 8999, .length = 9000);
    }
    CHECK_ALIVE(end);
}

static void drop_without_a_receive(enum ibv_qp_type type)
{
    struct end *end = CONNECT(.type = type);

    if (initiator())
        PERFORM(end, SEND, .length = 50);
    MEET();
    if (target() && dev.is_local)
        AWAIT(counter("dropped_messages") == 1);
    else if (target())
        sleep_us(200000);
    CHECK_ALIVE(end);
}

PAIR(uc_drops_a_message_without_a_receive)
{
    drop_without_a_receive(IBV_QPT_UC);
}

PAIR(ud_drops_a_message_without_a_receive)
{
    drop_without_a_receive(IBV_QPT_UD);
}
