/* Partitions, and ports that go down. */
#include <infiniband/tm_types.h>

#include "harness/log.h"
#include "support.h"

PAIR(retries_run_out_after_the_qps_own_timeout)
{
    const uint8_t timeout = dev.is_local ? 12 : 15;
    struct end *end = connect_with(NEW_END(), timeout, 3);

    warm_up(end);
    CLUSTER("partition", "--rdma-only", "node1", "node2");
    if (initiator()) {
        const uint64_t start_ns = ar_now_ns();
        const uint64_t timeouts = counter("ack_timeouts");

        start_listening();
        POST(end, RDMA_WRITE, .id = 1, .length = 8);
        POST(end, RDMA_WRITE, .id = 2, .length = 32 * KIB);
        EXPECT_WC(end->send_cq, 1, RETRY_EXC_ERR);
        CHECK(ar_now_ns() - start_ns >= 4 * (UINT64_C(4096) << timeout));
        EXPECT_WC(end->send_cq, 2, WR_FLUSH_ERR);
        CHECK(strstr(stop_listening(), "a partition lies between the hosts"));
        CHECK(!dev.is_local || counter("ack_timeouts") - timeouts == 4);
    }
    EXPECT_NO_EVENT();
}

static void post_one_of_each(struct end *end)
{
    POST(end, SEND, .id = 1, .length = 100);
    POST(end, RDMA_WRITE, .id = 2, .local = KIB, .remote = KIB, .length = 20 * KIB);
    POST(end, ATOMIC_FETCH_AND_ADD, .id = 3, .local = 32 * KIB, .remote = 32 * KIB, .length = 8,
         .compare_add = 5);
    POST(end, RDMA_READ, .id = 4, .local = 40 * KIB, .remote = 40 * KIB, .length = 300);
}

static struct end *prepare_for_one_of_each(uint8_t timeout)
{
    struct end *end = connect_with(NEW_END(), timeout, 7);

    warm_up(end);
    if (target()) {
        store_word(end->buffer, 32 * KIB, 1000);
        POST_RECV(end, 1, 0, 100);
        POST_RECV(end, 2, 200, 100);
    }
    return end;
}

static void expect_each_once(struct end *end)
{
    for (uint64_t id = 1; initiator() && id <= 4; id++)
        EXPECT_WC(end->send_cq, id, SUCCESS);
    MEET();
    if (initiator()) {
        expect_word(end->buffer, 32 * KIB, 1000);
        expect_from_peer(end, 40 * KIB, 300, 40 * KIB);
    } else {
        expect_from_peer(end, KIB, 20 * KIB, KIB);
        expect_word(end->buffer, 32 * KIB, 1005);
        EXPECT_EMPTY(end->recv_cq);
    }
}

static void heal_in_time(uint8_t timeout, const char *cut, const char *mend)
{
    struct end *end = prepare_for_one_of_each(timeout);

    CLUSTER(cut, "node2");
    if (initiator()) {
        post_one_of_each(end);
        EXPECT_EMPTY(end->send_cq);
    }
    MEET();
    EXPECT_EMPTY(end->recv_cq);
    VERIFY(end->buffer);
    CLUSTER(mend, strcmp(mend, "up") == 0 ? "node2" : NULL);
    if (target())
        EXPECT_MESSAGE(end, 1, 0, 100, 0);
    expect_each_once(end);
}

PAIR(a_partition_that_is_healed_in_time_loses_nothing)
{
    heal_in_time(ONE_SECOND, "partition", "heal");
}

PAIR(nor_does_a_port_that_comes_back)
{
    heal_in_time(dev.is_local ? FOR_EVER : ONE_SECOND, "down", "up");
}

PAIR(without_a_way_back_requests_take_effect_once_and_complete_later)
{
    struct end *end = prepare_for_one_of_each(dev.is_local ? FOR_EVER : ONE_SECOND);

    CLUSTER("partition", "--one-way", "node2", "node1");
    if (initiator())
        post_one_of_each(end);
    if (target()) {
        EXPECT_MESSAGE(end, 1, 0, 100, 0);
        AWAIT(load_word(end->buffer, 32 * KIB) == 1005);
    }
    MEET();
    if (initiator()) {
        sleep_us(SILENCE_MS * 1000 / 5);
        EXPECT_EMPTY(end->send_cq);
        VERIFY_RANGE(end->buffer, 40 * KIB, 300);
    }
    CLUSTER("heal");
    expect_each_once(end);
}

PAIR(or_fail_though_they_took_effect)
{
    struct end *end = connect_with(NEW_END(), 15, 1);

    warm_up(end);
    if (initiator())
        POST(end, RDMA_WRITE, .id = 1, .length = 8);
    if (initiator())
        EXPECT_WC(end->send_cq, 1, SUCCESS);
    CLUSTER("partition", "--one-way", "node2", "node1");
    if (initiator()) {
        POST(end, RDMA_WRITE, .id = 2, .local = 8, .remote = 8, .length = 8, .unsignaled = true);
        POST(end, RDMA_WRITE, .id = 3, .local = 16, .remote = 16, .length = 8);
        EXPECT_WC(end->send_cq, 2, RETRY_EXC_ERR);
        EXPECT_WC(end->send_cq, 3, WR_FLUSH_ERR);
        EXPECT_EMPTY(end->send_cq);
    } else {
        uint64_t last;

        write_pattern((uint8_t *)&last, 8, end->peer.memory.seed, 16);
        AWAIT(load_word(end->buffer, 16) == last);
        expect_from_peer(end, 0, 24, 0);
    }
}

/* Neither a NAK nor a local error may make a success of the requests before it. */
PAIR(no_error_stands_in_for_their_acks)
{
    const struct request *faulty[] = {
        REQUEST(RDMA_WRITE, .id = 2, .length = 8, .rkey = BAD_KEY),
        REQUEST(SEND, .id = 2, .length = 8, .lkey = BAD_KEY), REQUEST(SEND, .id = 2, .length = 8),
        REQUEST(ATOMIC_FETCH_AND_ADD, .id = 2, .remote = 64, .length = 8, .lkey = BAD_KEY)};

    for (size_t i = 0; i < ar_countof(faulty); i++) {
        struct end *end = connect_with(NEW_END(.one_rnr_retry = true), 13, 1);

        POST_RECV(end, 1, 0, 8);
        CLUSTER("partition", "--one-way", "node2", "node1");
        if (initiator()) {
            const uint64_t start_ns = ar_now_ns();

            POST(end, SEND, .id = 1, .length = 8);
            CHECK_OK(post(end, faulty[i]));
            EXPECT_WC(end->send_cq, 1, RETRY_EXC_ERR);
            CHECK(ar_now_ns() - start_ns >= 2 * (UINT64_C(4096) << 13));
            EXPECT_WC(end->send_cq, 2, WR_FLUSH_ERR);
        } else {
            EXPECT_MESSAGE(end, 1, 0, 8, 0);
            if (!i)
                EXPECT_EVENT(IBV_EVENT_QP_ACCESS_ERR, end->qp);
        }
        CLUSTER("heal");
    }
}

PAIR(requests_without_an_ack_are_flushed_by_a_move_to_err)
{
    struct end *end = connect_with(NEW_END(), FOR_EVER, 7);

    POST_RECV(end, 1, 0, 8);
    CLUSTER("partition", "--one-way", "node2", "node1");
    if (initiator())
        POST(end, SEND, .id = 7, .length = 8);
    else
        EXPECT_MESSAGE(end, 1, 0, 8, 0);
    MEET();
    if (initiator()) {
        EXPECT_EMPTY(end->send_cq);
        CHECK_OK(set_state(end, IBV_QPS_ERR));
        EXPECT_WC(end->send_cq, 7, WR_FLUSH_ERR);
    }
}

static struct end *offer_tag(uint64_t id, uint64_t tag)
{
    struct ibv_cq *cq = OWN(ibv_create_cq(dev.context, DEPTH, NULL, NULL, 0));
    struct ibv_srq_init_attr_ex attr = {.attr = {DEPTH, 1, 0},
                                        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                                     IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
                                        .srq_type = IBV_SRQT_TM,
                                        .pd = dev.pd,
                                        .cq = cq,
                                        .tm_cap = {1, 1}};
    struct end *end =
        NEW_END(.srq = OWN(ibv_create_srq_ex(dev.context, &attr)), .send_cq = cq, .recv_cq = cq);
    struct ibv_sge sge = sge_of(end->buffer, 0, 8);
    struct ibv_ops_wr wr = {.opcode = IBV_WR_TAG_ADD, .tm.add = {id, &sge, 1, tag, UINT64_MAX}};
    struct ibv_ops_wr *bad;

    CHECK_OK(ibv_post_srq_ops(end->options.srq, &wr, &bad));
    POST_RECV(end, 0, KIB, KIB);
    return end;
}

/* The device's own FIN waits for a receive until the way back is cut. */
PAIR(a_rendezvous_completes_once_though_its_fin_gets_no_ack)
{
    struct end *end = connect_with(target() ? offer_tag(5, 77) : NEW_END(), 14, 1);
    const struct {
        struct ibv_tmh tmh;
        struct ibv_rvh rvh;
    } headers = {
        {IBV_TMH_RNDV, {0}, 0, htobe64(77)},
        {htobe64(end->self.memory.addr), htobe32((uint32_t)end->self.memory.rkey), htobe32(8)}};

    only_local_link();
    if (initiator()) {
        memcpy(end->buffer->bytes + KIB, &headers, sizeof(headers));
        PERFORM(end, SEND, .local = KIB, .length = sizeof(headers));
    } else {
        EXPECT_WC(end->recv_cq, 5, SUCCESS);
        EXPECT_WC(end->recv_cq, 5, SUCCESS);
        expect_from_peer(end, 0, 8, 0);
    }
    CLUSTER("partition", "--one-way", "node1", "node2");
    sleep_us(QUIET_MS * 1000);
    if (initiator())
        POST_RECV(end, 1, KIB, sizeof(headers));
    sleep_us(SILENCE_MS * 1000);
    if (target())
        EXPECT_EMPTY(end->recv_cq);
    MEET();
    accept_bytes(end->buffer, KIB, initiator() ? sizeof(headers) : 0);
}

static void send_both_ways(struct end *end, size_t local)
{
    MEET();
    PERFORM(end, SEND, .local = local, .length = 50);
    MEET();
}

/* What was lost does not come later. */
static void lose_one_way(struct end *end)
{
    CLUSTER("partition", "--one-way", "--rdma-only", "node1", "node2");
    send_both_ways(end, 0);
    if (initiator())
        EXPECT_MESSAGE(end, 1, 8 * KIB, 50, 0);
    sleep_us(QUIET_MS * 1000);
    EXPECT_EMPTY(end->recv_cq);
    CLUSTER("heal");
    if (initiator())
        PERFORM(end, SEND, .local = 100, .length = 50);
    else
        EXPECT_MESSAGE(end, 1, 8 * KIB, 50, 100);
}

PAIR(unreliable_messages_are_lost_one_way)
{
    for (enum ibv_qp_type type = IBV_QPT_UC; type <= IBV_QPT_UD; type++) {
        struct end *end = CONNECT(.type = type);

        POST_RECV(end, 1, 8 * KIB, KIB);
        lose_one_way(end);
    }
}

PAIR(and_so_are_those_to_a_group)
{
    struct end *end = join_group();

    lose_one_way(end);
    MEET();
    leave_group(end);
}

PAIR(other_hosts_and_rails_are_not_touched)
{
    struct end *first = CONNECT(.impatient = true);

    use_rail(1);
    struct end *second = CONNECT(.impatient = true);
    CLUSTER("partition", "node3");
    CLUSTER("down", "node3");
    CHECK_ALIVE(first);
    CHECK_ALIVE(second);
    CLUSTER("partition", "--rail", "1", "node1", "node2");
    CHECK_ALIVE(first);
    if (initiator())
        PERFORM_FAILS(second, RETRY_EXC_ERR, RDMA_WRITE, .length = 8);
    EXPECT_NO_EVENT();
}

PAIR(rails_do_not_meet)
{
    only_local_link();
    use_rail(rank);

    struct end *end = CONNECT(.impatient = true);
    if (initiator())
        PERFORM_FAILS(end, RETRY_EXC_ERR, RDMA_WRITE, .length = 8);
}

PAIR(a_qp_does_not_answer_at_the_address_of_another_host)
{
    struct end *end = NEW_END(.impatient = true);

    swap_addresses(end);
    if (initiator()) {
        end->peer.gid.raw[15] = 3;
        end->peer.lid = 3;
    }
    advance(end, IBV_QPS_RTS);
    MEET();
    if (initiator())
        PERFORM_FAILS(end, RETRY_EXC_ERR, RDMA_WRITE, .length = 8);
}

PAIR(nor_at_one_that_means_this_host)
{
    const union ibv_gid loopback = {.raw = {[10] = 0xff, 0xff, 127, 0, 0, 1}};
    struct end *end = NEW_END(.impatient = true);

    only_local_link();
    swap_addresses(end);
    if (initiator()) {
        end->peer.gid = loopback;
        end->peer.lid = 0;
    }
    advance(end, IBV_QPS_RTS);
    MEET();
    if (initiator())
        PERFORM_FAILS(end, RETRY_EXC_ERR, RDMA_WRITE, .length = 8);
}

static void expect_port(enum ibv_event_type event, enum ibv_port_state state)
{
    struct ibv_port_attr port;

    CHECK(is_readable(dev.context->async_fd, 0));
    EXPECT_EVENT(event, NULL);
    CHECK_OK(ibv_query_port(dev.context, PORT, &port));
    CHECK_EQ(port.state, state);
}

PAIR(a_host_has_its_ports_events_when_the_command_returns)
{
    struct end *end = CONNECT(.impatient = true);

    use_rail(1);
    CLUSTER("down", "node2", "--rail", "0");
    EXPECT_NO_EVENT();
    use_rail(0);
    if (target())
        expect_port(IBV_EVENT_PORT_ERR, IBV_PORT_DOWN);
    PERFORM_FAILS(end, RETRY_EXC_ERR, RDMA_WRITE, .length = 8);
    CLUSTER("up", "node2");
    if (target())
        expect_port(IBV_EVENT_PORT_ACTIVE, IBV_PORT_ACTIVE);
    EXPECT_NO_EVENT();
    end->options.impatient = false;
    reconnect(end);
    CHECK_ALIVE(end);
}
