/* What posting accepts and refuses: lists, full queues, states, signalling. */
#include "harness/harness.h"

static struct end *loop_back(struct end *end)
{
    join_ends(end, end);
    return end;
}

/* Empty writes, numbered from 0. */
static void chain_writes(const struct end *end, struct ibv_send_wr wrs[], size_t count)
{
    struct ibv_sge unused;

    for (size_t i = 0; i < count; i++) {
        build_wr(end, REQUEST(RDMA_WRITE, .id = i), &wrs[i], &unused);
        wrs[i].sg_list = NULL;
        wrs[i].next = i + 1 < count ? &wrs[i + 1] : NULL;
    }
}

SOLO(full_send_queue_names_the_first_request_that_does_not_fit)
{
    struct end *end = loop_back(NEW_END(.depth = 5));
    const size_t depth = end->cap.max_send_wr;
    struct ibv_send_wr *wrs = OWN(calloc(depth + 2, sizeof(*wrs)));
    struct ibv_send_wr *bad = NULL;

    CHECK(depth >= 5);
    chain_writes(end, wrs, depth + 2);
    CHECK_EQ(ibv_post_send(end->qp, wrs, &bad), ENOMEM);
    CHECK(bad == &wrs[depth]);
    for (size_t i = 0; i < depth; i++)
        EXPECT_WC(end->send_cq, i, SUCCESS);
    CHECK_OK(ibv_post_send(end->qp, bad, &bad));
    EXPECT_WC(end->send_cq, depth, SUCCESS);
    EXPECT_WC(end->send_cq, depth + 1, SUCCESS);
}

SOLO(send_slots_are_freed_only_by_polling)
{
    struct end *end = loop_back(NEW_END(.depth = 8));
    const size_t depth = end->cap.max_send_wr;

    for (int round = 0; round < 3; round++) {
        for (size_t i = 1; i <= depth; i++)
            POST(end, RDMA_WRITE, .id = i, .unsignaled = i < depth);
        sleep_us(2000);
        CHECK_EQ(post(end, REQUEST(RDMA_WRITE, .id = 0)), ENOMEM);
        /* One completion retires the unsignalled requests before it. */
        EXPECT_WC(end->send_cq, depth, SUCCESS);
    }
    EXPECT_EMPTY(end->send_cq);
}

SOLO(sq_sig_all_signals_everything)
{
    struct end *end = loop_back(NEW_END(.signal_all = true));

    for (size_t i = 0; i < 3; i++)
        PERFORM(end, RDMA_WRITE, .id = UINT64_MAX - i, .unsignaled = true);
}

SOLO(full_receive_queue)
{
    struct end *end = loop_back(NEW_END(.depth = 5));
    const size_t depth = end->cap.max_recv_wr;
    struct ibv_recv_wr *wrs = OWN(calloc(depth + 1, sizeof(*wrs)));
    struct ibv_recv_wr *bad = NULL;

    for (size_t i = 0; i <= depth; i++)
        wrs[i] = (struct ibv_recv_wr){.wr_id = i, .next = i < depth ? &wrs[i + 1] : NULL};
    CHECK_EQ(ibv_post_recv(end->qp, wrs, &bad), ENOMEM);
    CHECK(bad == &wrs[depth]);
    for (size_t i = 0; i <= depth; i++) {
        PERFORM(end, SEND, .length = 0);
        EXPECT_MESSAGE(end, i, 0, 0, 0);
        if (i == 0)
            CHECK_OK(ibv_post_recv(end->qp, bad, &bad));
    }
}

SOLO(bad_request_in_a_list_stops_there)
{
    struct end *end = loop_back(NEW_END());
    struct ibv_sge *list = OWN(calloc(end->cap.max_send_sge + 1, sizeof(*list)));
    struct ibv_send_wr *bad = NULL;
    struct ibv_send_wr wrs[3];

    chain_writes(end, wrs, 3);
    wrs[1].sg_list = list;
    wrs[1].num_sge = (int)end->cap.max_send_sge + 1;
    CHECK_EQ(ibv_post_send(end->qp, wrs, &bad), EINVAL);
    CHECK(bad == &wrs[1]);
    EXPECT_WC(end->send_cq, 0, SUCCESS);
    EXPECT_EMPTY(end->send_cq);
    PERFORM(end, RDMA_WRITE, .id = 99);
}

SOLO(too_many_elements_or_inline_bytes)
{
    struct end *end = loop_back(NEW_END());
    const int most = (int)ar_max(end->cap.max_send_sge, end->cap.max_recv_sge);
    struct ibv_sge *list = OWN(calloc((size_t)most + 1, sizeof(*list)));
    const size_t room = end->cap.max_inline_data;

    CHECK_EQ(post_recv_list(end, 0, list, most + 1), EINVAL);
    CHECK(post(end, REQUEST(SEND, .list = list, .count = most + 1)));
    CHECK(post(end, REQUEST(SEND, .length = room + 1, .flags = IBV_SEND_INLINE)));
    PERFORM(end, RDMA_WRITE, .remote = 8 * KIB, .length = room, .flags = IBV_SEND_INLINE);
    expect_from_peer(end, 8 * KIB, room, 0);
}

SOLO(sizes_that_overflow)
{
    struct end *end = loop_back(NEW_END());
    struct ibv_sge list[] = {sge_of(end->buffer, 0, UINT32_MAX), sge_of(end->buffer, 0, 9)};

    only_anyrdma();
    CHECK_EQ(post_recv_list(end, 0, list, -1), EINVAL);
    CHECK(post(end, REQUEST(SEND, .list = list, .count = -1)));
    CHECK(post(end, REQUEST(SEND, .list = list, .count = 2, .flags = IBV_SEND_INLINE)));
    /* Refused at once or with a completion, but never taken for 8 bytes. */
    if (post(end, REQUEST(RDMA_WRITE, .list = list, .count = 2, .remote = 100)) == 0)
        EXPECT_WC(end->send_cq, 0, LOC_LEN_ERR);
}

SOLO(opcodes_that_the_transport_lacks)
{
    static const struct {
        enum ibv_qp_type type;
        int opcode;
    } refused[] = {
        {IBV_QPT_UC, IBV_WR_RDMA_READ},
        {IBV_QPT_UC, IBV_WR_ATOMIC_FETCH_AND_ADD},
        {IBV_QPT_UD, IBV_WR_RDMA_WRITE},
        {IBV_QPT_UD, IBV_WR_RDMA_READ},
        {IBV_QPT_RC, IBV_WR_TSO},
        {IBV_QPT_RC, IBV_WR_DRIVER1},
        {IBV_QPT_RC, 16},
        {IBV_QPT_RC, 256 + IBV_WR_SEND},
        {IBV_QPT_RC, -1},
    };

    only_anyrdma();
    dev.extended = false;
    for (size_t i = 0; i < ar_countof(refused); i++) {
        struct end *end = loop_back(NEW_END(.type = refused[i].type));

        note("row %zu", i);
        CHECK_EQ(post(end, &(struct request){.opcode = refused[i].opcode, .length = 8}), EINVAL);
        CHECK_EQ(state_of(end), IBV_QPS_RTS);
    }
}

SOLO(nothing_is_sent_before_rts)
{
    struct end *end = NEW_END();

    end->peer = end->self;
    CHECK_EQ(post_recv(end, 0, 0, 8), EINVAL);
    for (enum ibv_qp_state state = IBV_QPS_RESET; state < IBV_QPS_RTS; state++) {
        advance(end, state);
        CHECK_EQ(post(end, REQUEST(SEND, .length = 8)), EINVAL);
    }
    advance(end, IBV_QPS_RTS);
    PERFORM(end, RDMA_WRITE, .id = 99);
}

SOLO(what_is_posted_in_error_is_flushed)
{
    struct end *end = loop_back(NEW_END());

    CHECK_OK(set_state(end, IBV_QPS_ERR));
    POST(end, SEND, .id = 1, .length = 8, .unsignaled = true);
    POST_RECV(end, 2, 0, 8);
    CHECK_EQ(EXPECT_WC(end->send_cq, 1, WR_FLUSH_ERR).qp_num, end->qp->qp_num);
    CHECK_EQ(EXPECT_WC(end->recv_cq, 2, WR_FLUSH_ERR).qp_num, end->qp->qp_num);
}

SOLO(request_and_list_may_be_reused_after_posting)
{
    struct end *end = loop_back(NEW_END());
    struct ibv_sge from = sge_of(end->buffer, 0, 100);
    struct ibv_sge to = sge_of(end->buffer, 500, 100);

    POST(end, SEND, .id = 1, .list = &from, .count = 1);
    explicit_bzero(&from, sizeof(from));
    sleep_us(2000);
    CHECK_OK(post_recv_list(end, 2, &to, 1));
    explicit_bzero(&to, sizeof(to));
    EXPECT_MESSAGE(end, 2, 500, 100, 0);
    EXPECT_WC(end->send_cq, 1, SUCCESS);
}
