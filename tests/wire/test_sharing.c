/* Several QPs against peers that are played by hand: their budget, and whose fault a time-out is.
 */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include "fixture.h"
#include "link/roce/budget.h"
#include "link/roce/silence.h"

#include <cmocka.h>

enum {
    QPS = 40,
    MTU = 4096,
    PACKET_BYTES = MTU + AR_PACKET_OVERHEAD_BYTES,
    FITTING = 12, /* packets in the budget */
    ATTEMPTS = 8,
    STEP_NS = AR_MS,
    TIMEOUT_NS = 4096 << 14,
};

static struct ar_remotes table;
static struct tested_qp {
    struct fixture_end end;
    struct ar_remote_key key;
    uint32_t sent; /* packets */
    uint32_t end_psn;
    uint32_t acked_psn;
} qps[QPS];
static size_t qp_count;
static bool reads_socket;
static int ask_result;
static uint64_t asked_ns;
static uint32_t inquiries;

static void record(struct fixture_end *end, const struct ar_frame *frame)
{
    struct tested_qp *qp = ar_container_of(end, struct tested_qp, end);

    qp->sent++;
    qp->end_psn = ar_max(qp->end_psn, ar_bth_psn(frame->head) + 1);
}

/* serve() comes after each step anyway. */
static void wake(struct ar_remotes *remotes)
{
    (void)remotes;
}

static int ask(struct ar_remotes *remotes, const struct ar_remote_key *key, uint64_t now_ns)
{
    (void)remotes;
    (void)key;
    asked_ns = now_ns;
    inquiries++;
    return ask_result;
}

static int start(void **state)
{
    (void)state;
    table = (struct ar_remotes){.wake = wake, .ask = ask};
    ar_remotes_init(&table, FITTING * PACKET_BYTES / 3 * 4);
    reads_socket = true;
    asked_ns = inquiries = ask_result = 0;
    return 0;
}

static int finish(void **state)
{
    (void)state;
    while (qp_count)
        fixture_close(&qps[--qp_count].end);
    return table.count || table.share_count || table.busy_count || table.waiter_count ||
           table.large_bytes;
}

static struct tested_qp *add_qp(uint32_t block, bool is_here)
{
    struct tested_qp *qp = &qps[qp_count++];
    struct ibv_qp_attr attr = fixture_defaults();

    *qp = (struct tested_qp){.key.block = block};
    attr.path_mtu = IBV_MTU_4096;
    fixture_open(&qp->end, IBV_QPT_RC, (size_t)32 * MTU, record);
    fixture_connect(&qp->end, attr);
    assert_true(
        ar_share_join(&qp->end.transport.share, &table, &qp->key, is_here, qp->end.qp->qp_num));
    return qp;
}

static struct tested_qp *post(struct tested_qp *qp, enum ibv_wr_opcode opcode, uint32_t packets)
{
    struct ibv_sge sge = fixture_sge(&qp->end, 0, packets * MTU);
    struct ibv_send_wr wr = {
        .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};

    assert_int_equal(fixture_post_send(&qp->end, &wr), 0);
    return qp;
}

static struct tested_qp *add_writer(uint32_t block, bool is_here)
{
    return post(add_qp(block, is_here), IBV_WR_RDMA_WRITE, 1);
}

/* What the receiver does. */
static void serve(void)
{
    if (reads_socket) {
        ar_silence_note_catch_up(&table, fixture_now_ns);
        ar_budget_review(&table, fixture_now_ns);
    }
    for (uint32_t qpn; table.has_turns && (qpn = ar_budget_next_turn(&table, fixture_now_ns));)
        for (size_t i = 0; i < qp_count; i++)
            if (qps[i].end.qp->qp_num == qpn)
                fixture_take_turn(&qps[i].end);
}

static void pass(uint64_t ns)
{
    for (const uint64_t end_ns = fixture_now_ns + ns; fixture_now_ns < end_ns;) {
        fixture_now_ns += STEP_NS;
        serve();
        for (size_t i = 0; i < qp_count; i++)
            if (fixture_deadline(&qps[i].end) <= fixture_now_ns)
                fixture_tick(&qps[i].end);
    }
}

static void arrive(struct tested_qp *qp, struct ar_packet packet)
{
    uint8_t bytes[AR_MAX_PACKET_BYTES];
    uint8_t head[AR_MAX_HEAD_BYTES];
    const struct ar_frame frame = ar_packet_build(&packet, head);

    ar_frame_flatten(&frame, bytes);
    fixture_receive(&qp->end, bytes, ar_frame_length(&frame));
    fixture_settle(&qp->end, false);
    serve();
}

/* All that it has sent. */
static void acknowledge(struct tested_qp *qp)
{
    qp->acked_psn = qp->end_psn;
    arrive(qp, (struct ar_packet){.opcode = AR_ACKNOWLEDGE,
                                  .psn = qp->end_psn - 1,
                                  .aeth_syndrome = AR_ACK_WITHOUT_CREDITS});
}

static uint32_t under_way(void)
{
    uint32_t packets = 0;

    for (size_t i = 0; i < qp_count; i++)
        packets += qps[i].end_psn - qps[i].acked_psn;
    return packets;
}

static size_t count_failed(void)
{
    size_t count = 0;

    for (size_t i = 0; i < qp_count; i++)
        count += !qps[i].end.transport.qp;
    return count;
}

static void expect_completion(struct tested_qp *qp, enum ibv_wc_status status)
{
    struct ibv_wc wc;

    assert_int_equal(ibv_poll_cq(qp->end.send_cq, 1, &wc), 1);
    assert_int_equal(wc.status, status);
}

/* The peer answers each inquiry meanwhile. */
static void pass_answering(struct tested_qp *qp, uint64_t ns, uint64_t calm_ns)
{
    for (uint64_t passed_ns = 0; passed_ns < ns; passed_ns += STEP_NS) {
        if (asked_ns)
            ar_silence_take_answer(&table, &qp->key, asked_ns, calm_ns, fixture_now_ns);
        asked_ns = 0;
        pass(STEP_NS);
    }
}

#define TEST(name) static void name(void **state __attribute__((unused)))

TEST(qps_take_turns_and_the_wait_is_no_timeout)
{
    for (size_t i = 0; i < QPS; i++)
        add_writer(1, false);
    assert_int_equal(under_way(), FITTING);
    for (size_t i = 0; i < QPS; i++) {
        assert_int_equal(under_way(), ar_min(FITTING, QPS - i));
        assert_true(qps[i].sent);
        assert_true(i + FITTING >= QPS || fixture_deadline(&qps[QPS - 1].end) == AR_NEVER);
        pass(STEP_NS);
        acknowledge(&qps[i]);
        expect_completion(&qps[i], IBV_WC_SUCCESS);
    }
}

TEST(a_qp_that_is_alone_has_its_whole_window)
{
    assert_int_equal(post(add_qp(1, false), IBV_WR_RDMA_WRITE, 32)->sent, 32);
}

TEST(a_busy_qp_cannot_keep_the_budget)
{
    struct tested_qp *greedy = add_qp(1, false);

    for (int i = 0; i < 4; i++)
        post(greedy, IBV_WR_RDMA_WRITE, 32);

    const struct tested_qp *modest = add_writer(1, false);
    assert_int_equal(modest->sent, 0);
    acknowledge(greedy);
    assert_int_equal(modest->sent, 1);
    assert_in_range(under_way(), 2, FITTING);
}

TEST(a_silent_process_does_not_hold_up_its_neighbour)
{
    for (size_t i = 0; i < QPS - 1; i++)
        add_writer(1, true);

    struct tested_qp *neighbour = add_writer(2, true);
    assert_int_equal(neighbour->sent, 1);
    acknowledge(neighbour);
    expect_completion(neighbour, IBV_WC_SUCCESS);
}

TEST(reads_from_many_peers_ask_for_no_more_than_our_socket_holds)
{
    for (uint32_t block = 1; block <= QPS; block++)
        post(add_qp(block, false), IBV_WR_RDMA_READ, FITTING);
    serve();
    /* The first was alone, and the second had a large turn. */
    assert_int_equal(under_way(), 2);

    /* Peers that never answer let the others go on. */
    pass(AR_LEAST_TIMEOUT_NS + STEP_NS);
    assert_int_equal(under_way(), 3);
}

TEST(all_qps_to_a_dead_host_fail_in_about_their_own_time)
{
    for (size_t i = 0; i < QPS; i++)
        add_writer(1, false);
    pass((uint64_t)(ATTEMPTS - 1) * TIMEOUT_NS);
    assert_int_equal(count_failed(), 0);
    pass((uint64_t)3 * TIMEOUT_NS);
    for (size_t i = 0; i < QPS; i++) {
        expect_completion(&qps[i], IBV_WC_RETRY_EXC_ERR);
        assert_int_equal(qps[i].sent, ATTEMPTS);
    }
}

TEST(a_live_qp_gets_past_dead_ones_of_the_same_process)
{
    for (size_t i = 0; i < QPS - 1; i++)
        add_writer(1, false);

    struct tested_qp *live = add_writer(1, false);
    pass(TIMEOUT_NS);
    assert_int_equal(live->sent, 1);
    acknowledge(live);
    expect_completion(live, IBV_WC_SUCCESS);
}

TEST(no_timeout_counts_while_answers_may_wait_unread)
{
    struct tested_qp *qp = add_writer(1, false);

    reads_socket = false;
    pass((uint64_t)3 * ATTEMPTS * TIMEOUT_NS);
    assert_true(table.wants_catch_up);
    assert_int_equal(qp->sent, 1);
    acknowledge(qp);
    expect_completion(qp, IBV_WC_SUCCESS);
}

TEST(a_pause_of_our_own_restarts_the_timeout)
{
    struct tested_qp *qp = add_writer(1, false);

    fixture_now_ns += 60 * AR_SECOND;
    pass(TIMEOUT_NS - 2 * STEP_NS);
    assert_int_equal(qp->sent, 1);
    pass(6 * STEP_NS);
    assert_int_equal(qp->sent, 2);
}

TEST(an_overflow_at_either_end_excuses_timeouts_but_not_for_ever)
{
    struct tested_qp *qp = add_writer(1, false);

    for (int i = 0; i < 4 * ATTEMPTS; i++) {
        if (i < 2 * ATTEMPTS)
            ar_silence_note_drops(&table, fixture_now_ns);
        else
            arrive(qp, (struct ar_packet){.opcode = AR_CONGESTION_NOTIFICATION});
        pass(TIMEOUT_NS);
    }
    assert_int_equal(count_failed(), 0);
    for (int i = 0; i < AR_MOST_EXCUSES && !count_failed(); i++) {
        ar_silence_note_drops(&table, fixture_now_ns);
        pass(TIMEOUT_NS);
    }
    expect_completion(qp, IBV_WC_RETRY_EXC_ERR);
}

TEST(a_process_on_this_host_is_awaited_until_it_is_gone)
{
    struct tested_qp *qp = add_writer(1, true);

    pass(10 * AR_SECOND);
    assert_true(asked_ns);
    assert_int_equal(qp->sent, 1);
    ask_result = ECONNREFUSED;
    pass(2 * AR_SECOND);
    expect_completion(qp, IBV_WC_RETRY_EXC_ERR);
}

TEST(timeouts_count_when_such_a_process_has_caught_up_without_loss)
{
    struct tested_qp *qp = add_writer(1, true);

    pass_answering(qp, (uint64_t)2 * ATTEMPTS * TIMEOUT_NS, 0);
    assert_int_equal(count_failed(), 0);
    pass_answering(qp, (uint64_t)(ATTEMPTS + 2) * TIMEOUT_NS, UINT64_MAX);
    expect_completion(qp, IBV_WC_RETRY_EXC_ERR);
}

TEST(processes_are_asked_one_after_another)
{
    for (uint32_t block = 1; block <= FITTING; block++)
        add_writer(block, true);
    while (!asked_ns)
        pass(STEP_NS);
    pass(AR_INQUIRY_GAP_NS / 2);
    for (size_t i = 0; i < FITTING; i++) {
        assert_int_equal(inquiries, i + 1);
        ar_silence_take_answer(&table, &qps[i].key, asked_ns, UINT64_MAX, fixture_now_ns);
    }
}

TEST(each_far_remote_is_told_of_an_overflow_through_another_qp_each_time)
{
    uint32_t first[QPS];
    uint32_t second[QPS];

    add_qp(1, false);
    add_qp(1, false);
    add_qp(2, true);
    add_qp(3, false);
    assert_int_equal(ar_remotes_pick_far(&table, first, QPS), 2);
    assert_int_equal(ar_remotes_pick_far(&table, second, QPS), 2);
    assert_int_equal(first[0], qps[0].end.qp->qp_num);
    assert_int_equal(second[0], qps[1].end.qp->qp_num);
    assert_int_equal(second[1], qps[3].end.qp->qp_num);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, start, finish)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(qps_take_turns_and_the_wait_is_no_timeout),
        CASE(a_qp_that_is_alone_has_its_whole_window),
        CASE(a_busy_qp_cannot_keep_the_budget),
        CASE(a_silent_process_does_not_hold_up_its_neighbour),
        CASE(reads_from_many_peers_ask_for_no_more_than_our_socket_holds),
        CASE(all_qps_to_a_dead_host_fail_in_about_their_own_time),
        CASE(a_live_qp_gets_past_dead_ones_of_the_same_process),
        CASE(no_timeout_counts_while_answers_may_wait_unread),
        CASE(a_pause_of_our_own_restarts_the_timeout),
        CASE(an_overflow_at_either_end_excuses_timeouts_but_not_for_ever),
        CASE(a_process_on_this_host_is_awaited_until_it_is_gone),
        CASE(timeouts_count_when_such_a_process_has_caught_up_without_loss),
        CASE(processes_are_asked_one_after_another),
        CASE(each_far_remote_is_told_of_an_overflow_through_another_qp_each_time),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
