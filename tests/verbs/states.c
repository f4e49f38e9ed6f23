/* The QP state machine, the attributes of each move, and what ibv_query_qp gives back. */
#include "harness/harness.h"

static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};

static struct end *new_loop(enum ibv_qp_type type)
{
    struct end *end = NEW_END(.type = type, .size = 4 * KIB);

    end->peer = end->self;
    return end;
}

static void go_to(struct end *end, enum ibv_qp_state state)
{
    CHECK_OK(set_state(end, IBV_QPS_RESET));
    advance(end, ar_min(state, IBV_QPS_RTS));
    if (state > IBV_QPS_RTS)
        CHECK_OK(set_state(end, state));
    if (state == IBV_QPS_SQD)
        AWAIT(!query_qp(end->qp, IBV_QP_STATE).sq_draining);
}

static void try_move(struct end *end, enum ibv_qp_state from, enum ibv_qp_state to)
{
    /* From each state, to RESET, INIT, RTR, RTS, SQD, SQE and ERR. */
    static const char *const legal[] = {
        [IBV_QPS_RESET] = "yy----?", [IBV_QPS_INIT] = "yyy---y", [IBV_QPS_RTR] = "y--y--y",
        [IBV_QPS_RTS] = "y--yy-y",   [IBV_QPS_SQD] = "y--yy-y",  [IBV_QPS_ERR] = "y-----y",
    };
    struct ibv_qp_attr attr = {.qp_state = to};
    int mask = IBV_QP_STATE;

    if (!legal[from] || legal[from][to] == '?')
        return;
    note("type %d, from state %d to %d", end->options.type, from, to);
    go_to(end, from);

    const bool allowed = legal[from][to] == 'y';
    if (to >= IBV_QPS_INIT && to <= IBV_QPS_RTS && (!allowed || to == from + 1))
        mask = transition(end, to, &attr);
    CHECK_EQ(ibv_modify_qp(end->qp, &attr, mask), allowed ? 0 : EINVAL);
    CHECK_EQ(state_of(end), allowed ? to : from);
}

SOLO(every_move_between_two_states)
{
    for (size_t i = 0; i < ar_countof(types); i++) {
        struct end *end = new_loop(types[i]);

        for (enum ibv_qp_state from = IBV_QPS_RESET; from <= IBV_QPS_ERR; from++) {
            for (enum ibv_qp_state to = IBV_QPS_RESET; to <= IBV_QPS_ERR; to++)
                try_move(end, from, to);
        }
    }
}

SOLO(each_required_attribute_is_required_and_others_are_refused)
{
    for (size_t i = 0; i < ar_countof(types); i++) {
        struct end *end = new_loop(types[i]);

        for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
            const int stranger = state == IBV_QPS_RTS ? IBV_QP_DEST_QPN : IBV_QP_SQ_PSN;
            const int foreign = types[i] == IBV_QPT_UD ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY;
            struct ibv_qp_attr attr;
            const int mask = transition(end, state, &attr);

            for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
                note("type %d, state %d, attribute %#x", types[i], state, bit);
                if ((mask | stranger | foreign) & bit)
                    CHECK_EQ(ibv_modify_qp(end->qp, &attr, mask ^ bit), EINVAL);
            }
            CHECK(ibv_modify_qp(end->qp, &attr, mask | 1 << 29));
            CHECK_EQ(state_of(end), state - 1);
            advance(end, state);
        }
    }
}

#define REFUSE_VALUE(end, state, field, value)                   \
    do {                                                         \
        struct ibv_qp_attr attr;                                 \
        const int mask = transition(end, state, &attr);          \
        attr.field = value;                                      \
        CHECK_EQ(ibv_modify_qp((end)->qp, &attr, mask), EINVAL); \
    } while (0)

SOLO(values_out_of_range)
{
    struct end *end = new_loop(IBV_QPT_RC);

    REFUSE_VALUE(end, IBV_QPS_INIT, port_num, 0);
    REFUSE_VALUE(end, IBV_QPS_INIT, port_num, dev.limits.phys_port_cnt + 1);
    REFUSE_VALUE(end, IBV_QPS_INIT, qp_state, IBV_QPS_UNKNOWN + 1);
    advance(end, IBV_QPS_INIT);
    REFUSE_VALUE(end, IBV_QPS_RTR, ah_attr.port_num, 9);
    REFUSE_VALUE(end, IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);

    advance(end, IBV_QPS_RTR);
    REFUSE_VALUE(end, IBV_QPS_RTS, max_rd_atomic, dev.limits.max_qp_init_rd_atom + 1);
    REFUSE_VALUE(end, IBV_QPS_RTS, timeout, 32);
    advance(end, IBV_QPS_RTS);
    PERFORM(end, RDMA_WRITE, .length = 0);
}

SOLO(values_that_some_adapters_let_through)
{
    struct end *end = new_loop(IBV_QPT_RC);

    only_anyrdma();
    REFUSE_VALUE(end, IBV_QPS_INIT, pkey_index, dev.port.pkey_tbl_len);
    advance(end, IBV_QPS_INIT);
    REFUSE_VALUE(end, IBV_QPS_RTR, path_mtu, 0);
    REFUSE_VALUE(end, IBV_QPS_RTR, max_dest_rd_atomic, dev.limits.max_qp_rd_atom + 1);
    REFUSE_VALUE(end, IBV_QPS_RTR, dest_qp_num, 1 << 24);
}

SOLO(query_returns_all_that_was_set)
{
    struct end *end = new_loop(IBV_QPT_RC);
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr set;
    struct ibv_qp_attr got;

    advance(end, IBV_QPS_RTS);
    transition(end, IBV_QPS_RTS, &set);
    CHECK_OK(ibv_query_qp(end->qp, &got, (IBV_QP_DEST_QPN << 1) - 1, &init));
#define SAME(field) CHECK_EQ(got.field, set.field)
    SAME(qp_state), SAME(path_mtu), SAME(rq_psn), SAME(sq_psn), SAME(dest_qp_num);
    SAME(qp_access_flags), SAME(pkey_index), SAME(port_num), SAME(max_rd_atomic);
    SAME(max_dest_rd_atomic), SAME(min_rnr_timer), SAME(timeout), SAME(retry_cnt), SAME(rnr_retry);
    SAME(ah_attr.is_global), SAME(ah_attr.dlid), SAME(ah_attr.port_num);
    SAME(ah_attr.grh.sgid_index), SAME(ah_attr.grh.hop_limit);
    SAME(ah_attr.grh.dgid.global.interface_id), SAME(ah_attr.grh.dgid.global.subnet_prefix);
    CHECK(memcmp(&got.cap, &init.cap, sizeof(got.cap)) == 0);
    CHECK(memcmp(&init.cap, &end->cap, sizeof(init.cap)) == 0);
    CHECK(init.send_cq == end->send_cq && init.recv_cq == end->recv_cq && !init.srq);
    CHECK(init.qp_context == end && init.qp_type == IBV_QPT_RC && !init.sq_sig_all);
    CHECK_EQ(end->qp->state, IBV_QPS_RTS);
}

SOLO(failed_move_changes_nothing)
{
    struct end *end = new_loop(IBV_QPT_RC);
    struct ibv_qp_attr attr = {.min_rnr_timer = 3, .timeout = 1};

    advance(end, IBV_QPS_RTS);
    CHECK_EQ(ibv_modify_qp(end->qp, &attr, IBV_QP_MIN_RNR_TIMER | IBV_QP_TIMEOUT), EINVAL);
    CHECK_EQ(query_qp(end->qp, IBV_QP_MIN_RNR_TIMER).min_rnr_timer, 12);
    CHECK_OK(ibv_modify_qp(end->qp, &attr, IBV_QP_MIN_RNR_TIMER));
    CHECK_EQ(query_qp(end->qp, IBV_QP_MIN_RNR_TIMER).min_rnr_timer, 3);
}

PAIR(error_flushes_both_queues_in_order)
{
    struct end *end = CONNECT();

    if (target())
        return;
    for (size_t i = 0; i < 10; i++) {
        POST(end, SEND, .id = i, .length = 8, .unsignaled = i % 2);
        POST_RECV(end, i, 0, 8);
    }
    CHECK_OK(set_state(end, IBV_QPS_ERR));
    for (size_t i = 0; i < 10; i++) {
        EXPECT_WC(end->send_cq, i, WR_FLUSH_ERR);
        EXPECT_WC(end->recv_cq, i, WR_FLUSH_ERR);
    }
    EXPECT_NO_EVENT();
}

SOLO(error_flushes_receives_posted_in_init)
{
    for (size_t i = 0; i < ar_countof(types); i++) {
        struct end *end = new_loop(types[i]);

        advance(end, IBV_QPS_INIT);
        POST_RECV(end, 1, 0, 64);
        CHECK_OK(set_state(end, IBV_QPS_ERR));
        EXPECT_WC(end->recv_cq, 1, WR_FLUSH_ERR);
    }
}

PAIR(reset_empties_the_queues_and_the_qp_works_again)
{
    for (size_t i = 0; i < ar_countof(types); i++) {
        struct end *end = CONNECT(.type = types[i], .depth = 4);

        for (int round = 0; round < 3; round++) {
            CHECK_ALIVE(end);
            for (size_t j = 0; j < end->cap.max_recv_wr; j++)
                POST_RECV(end, j, 0, 64);
            reconnect(end);
        }
    }
}

PAIR(qp_in_rtr_serves_requests)
{
    struct end *end = NEW_END();

    swap_addresses(end);
    advance(end, initiator() ? IBV_QPS_RTS : IBV_QPS_RTR);
    MEET();
    if (initiator()) {
        PERFORM(end, RDMA_READ, .local = 100, .remote = 200, .length = 50);
        PERFORM(end, SEND, .length = 60);
        expect_from_peer(end, 100, 50, 200);
    } else {
        POST_RECV(end, 1, 0, 60);
        EXPECT_MESSAGE(end, 1, 0, 60, 0);
    }
}

PAIR(sqd_finishes_what_began_and_holds_the_rest)
{
    struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
    struct end *end = CONNECT();

    if (target()) {
        MEET();
        POST_RECV(end, 1, 0, 8);
        EXPECT_MESSAGE(end, 1, 0, 8, 0);
        PERFORM(end, RDMA_WRITE, .local = 300, .remote = 300, .length = 8);
        MEET();
        VERIFY(end->buffer);
        MEET();
        expect_from_peer(end, 100, 8, 0);
        return;
    }
    POST(end, SEND, .id = 1, .length = 8);
    EXPECT_EMPTY(end->send_cq);
    CHECK_OK(ibv_modify_qp(end->qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
    POST(end, RDMA_WRITE, .id = 2, .remote = 100, .length = 8);
    CHECK_EQ(query_qp(end->qp, IBV_QP_STATE).sq_draining, 1);
    EXPECT_NO_EVENT();
    MEET();
    EXPECT_EVENT(IBV_EVENT_SQ_DRAINED, end->qp);
    CHECK_EQ(query_qp(end->qp, IBV_QP_STATE).sq_draining, 0);
    EXPECT_WC(end->send_cq, 1, SUCCESS);
    EXPECT_EMPTY(end->send_cq);
    MEET();
    MEET();
    CHECK_OK(set_state(end, IBV_QPS_RTS));
    EXPECT_WC(end->send_cq, 2, SUCCESS);
    expect_from_peer(end, 300, 8, 300);
}

PAIR(smallest_path_mtu_does_not_limit_messages)
{
    dev.port.active_mtu = IBV_MTU_256;
    struct end *end = CONNECT();

    if (initiator()) {
        PERFORM(end, RDMA_WRITE, .remote = 1, .length = 9999);
        PERFORM(end, RDMA_READ, .local = 20000, .remote = 30000, .length = 9999);
        expect_from_peer(end, 20000, 9999, 30000);
    } else {
        expect_from_peer(end, 1, 9999, 0);
    }
}
