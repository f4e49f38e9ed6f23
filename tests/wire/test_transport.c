/* One QP against a peer that is played by hand: what it answers, and what it leaves alone. */
#include <netinet/ip.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "core/device/device.h"
#include "core/verbs/mr.h"
#include "core/verbs/qp.h"
#include "fixture.h"
#include "link/roce/packet.h"

#include <cmocka.h>

enum {
    MTU = 256,
    BYTES = 1 << 20,
    PEER_PSN = AR_PSN_MASK - 1,
    OWN_PSN = 500,
    MAX_SENT = 8192,
    LONG_READS_PACKETS = 32,
};

static struct fixture_end end;
static struct ar_packet sent[MAX_SENT];
static uint8_t first_byte_sent[MAX_SENT]; /* of each payload */
static size_t sent_count;
static bool peer_asks; /* for acknowledgements */
static uint64_t counts_at_start[AR_COUNTER_COUNT];
static uint8_t ones[AR_MAX_PAYLOAD_BYTES];

static void record(struct fixture_end *from, const struct ar_frame *frame)
{
    uint8_t bytes[AR_MAX_PACKET_BYTES];

    (void)from;
    ar_frame_flatten(frame, bytes);
    assert_true(sent_count < MAX_SENT);
    first_byte_sent[sent_count] = frame->payload_length ? bytes[frame->head_length] : 0;
    assert_int_equal(ar_packet_parse(bytes, ar_frame_length(frame), &sent[sent_count++]),
                     AR_PARSED);
}

static void start_with(enum ibv_qp_type type, struct ibv_qp_attr attr)
{
    if (end.qp)
        fixture_close(&end);
    memset(ones, 1, sizeof(ones));
    peer_asks = true;
    attr.rq_psn = PEER_PSN;
    attr.sq_psn = OWN_PSN;
    fixture_open(&end, type, BYTES, record);
    fixture_connect(&end, attr);
    sent_count = 0;
    for (size_t i = 0; i < AR_COUNTER_COUNT; i++)
        counts_at_start[i] = ar_counter_read(&fixture_device, i);
}

static void start(void)
{
    start_with(IBV_QPT_RC, fixture_defaults());
}

static uint64_t counted(enum ar_counter counter)
{
    return ar_counter_read(&fixture_device, counter) - counts_at_start[counter];
}

static void feed(struct ar_packet packet)
{
    uint8_t bytes[AR_MAX_PACKET_BYTES];
    uint8_t head[AR_MAX_HEAD_BYTES];

    packet.rkey = packet.rkey ?: end.mr->rkey;
    packet.payload = ones;
    packet.ack_request = peer_asks;

    const struct ar_frame frame = ar_packet_build(&packet, head);
    ar_frame_flatten(&frame, bytes);
    fixture_receive(&end, bytes, ar_frame_length(&frame));
}

/* The packet arrives alone. Afterwards `sent` holds what it drew. */
static void arrive(struct ar_packet packet)
{
    sent_count = 0;
    feed(packet);
    fixture_settle(&end, false);
}

#define REQUEST(operation, index, ...) \
    ((struct ar_packet){.opcode = (operation), .psn = PEER_PSN + (index), __VA_ARGS__})
#define ACKNOWLEDGE(code, index) \
    ((struct ar_packet){         \
        .opcode = AR_ACKNOWLEDGE, .psn = OWN_PSN + (index), .aeth_syndrome = (code)})
#define SMALL_WRITE(index) REQUEST(AR_WRITE_ONLY, index, .dma_length = 4, .payload_length = 4)

static void expect_acknowledge(uint8_t aeth_syndrome, uint32_t index)
{
    assert_int_equal(sent_count, 1);
    assert_int_equal(sent[0].opcode, AR_ACKNOWLEDGE);
    assert_int_equal(sent[0].aeth_syndrome, aeth_syndrome);
    assert_int_equal(sent[0].psn, (PEER_PSN + index) & AR_PSN_MASK);
}

static size_t bytes_written(void)
{
    size_t count = 0;

    for (size_t i = 0; i < BYTES; i++)
        count += end.memory[i] != 0;
    return count;
}

static void post(enum ibv_wr_opcode opcode, uint32_t length)
{
    struct ibv_sge sge = fixture_sge(&end, 0, length);
    struct ibv_send_wr wr = {
        .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};

    assert_int_equal(fixture_post_send(&end, &wr), 0);
}

/* -1 if nothing has completed. */
static int completion(void)
{
    struct ibv_wc wc;

    return ibv_poll_cq(end.send_cq, 1, &wc) == 1 ? (int)wc.status : -1;
}

/* Returns how long it was until the next deadline. */
static uint64_t wait_for_timer(void)
{
    const uint64_t waited_ns = fixture_deadline(&end) - fixture_now_ns;

    assert_true(fixture_deadline(&end) != AR_NEVER);
    sent_count = 0;
    fixture_now_ns += waited_ns;
    fixture_tick(&end);
    return waited_ns;
}

#define TEST(name) static void name(void **state __attribute__((unused)))

TEST(one_acknowledgement_covers_a_batch_across_the_wrap)
{
    start();
    for (uint32_t i = 0; i < 5; i++)
        feed(SMALL_WRITE(i));
    fixture_settle(&end, false);
    expect_acknowledge(AR_ACK_WITHOUT_CREDITS, 4);
    assert_int_equal(sent[0].msn, 5);
}

TEST(what_asked_for_no_acknowledgement_gets_one_as_the_qp_ends)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RESET};

    start();
    peer_asks = false;
    arrive(SMALL_WRITE(0));
    assert_int_equal(sent_count, 0);
    assert_int_equal(ar_modify_qp(end.qp, &attr, IBV_QP_STATE), 0);
    expect_acknowledge(AR_ACK_WITHOUT_CREDITS, 0);
}

TEST(a_gap_draws_one_nak_for_each_attempt)
{
    start();
    arrive(SMALL_WRITE(1));
    expect_acknowledge(AR_NAK_SEQUENCE, 0);
    arrive(SMALL_WRITE(2));
    assert_int_equal(sent_count, 0);
    arrive(SMALL_WRITE(1));
    expect_acknowledge(AR_NAK_SEQUENCE, 0);
    assert_int_equal(bytes_written(), 0);
    assert_int_equal(counted(AR_COUNT_OUT_OF_SEQUENCE_PACKETS), 3);
}

TEST(bad_requests_get_their_nak_and_touch_nothing)
{
    const struct {
        struct ar_packet packet;
        uint8_t nak;
    } cases[] = {
        {REQUEST(0x1f, 0), AR_NAK_INVALID_REQUEST},
        {REQUEST(AR_WRITE_MIDDLE, 0, .payload_length = MTU), AR_NAK_INVALID_REQUEST},
        {REQUEST(AR_SEND_LAST, 0, .payload_length = 1), AR_NAK_INVALID_REQUEST},
        {REQUEST(AR_WRITE_ONLY, 0, .dma_length = 4, .payload_length = 8), AR_NAK_INVALID_REQUEST},
        {REQUEST(AR_WRITE_ONLY, 0, .dma_length = 8, .payload_length = 4), AR_NAK_INVALID_REQUEST},
        {REQUEST(AR_WRITE_ONLY, 0, .dma_length = 300, .payload_length = 300),
         AR_NAK_INVALID_REQUEST},
        {REQUEST(AR_WRITE_FIRST, 0, .dma_length = 999, .payload_length = 8),
         AR_NAK_INVALID_REQUEST},
        {REQUEST(AR_WRITE_FIRST, 0, .dma_length = 8, .payload_length = MTU),
         AR_NAK_INVALID_REQUEST},
        {REQUEST(AR_READ_REQUEST, 0, .dma_length = UINT32_MAX), AR_NAK_INVALID_REQUEST},
        {REQUEST(AR_FETCH_ADD, 0, .address = 4, .swap_add = 1), AR_NAK_INVALID_REQUEST},
        {REQUEST(AR_ATOMIC_WRITE, 0, .dma_length = 8, .payload_length = 4), AR_NAK_INVALID_REQUEST},
        {REQUEST(AR_WRITE_ONLY, 0, .rkey = 1, .dma_length = 4, .payload_length = 4), AR_NAK_ACCESS},
        {REQUEST(AR_WRITE_FIRST, 0, .address = BYTES - 300, .dma_length = 301,
                 .payload_length = MTU),
         AR_NAK_ACCESS},
        {REQUEST(AR_WRITE_ONLY, 0, .address = UINT64_MAX - 1, .dma_length = 4, .payload_length = 4),
         AR_NAK_ACCESS},
        {REQUEST(AR_READ_REQUEST, 0, .address = 1, .dma_length = BYTES), AR_NAK_ACCESS},
        {REQUEST(AR_FETCH_ADD, 0, .address = BYTES, .swap_add = 1), AR_NAK_ACCESS},
    };

    for (size_t i = 0; i < ar_countof(cases); i++) {
        start();
        arrive(cases[i].packet);
        expect_acknowledge(cases[i].nak, 0);
        assert_null(end.transport.qp);
        assert_int_equal(bytes_written(), 0);
    }
}

TEST(a_write_cannot_outgrow_its_announced_length)
{
    start();
    arrive(REQUEST(AR_WRITE_FIRST, 0, .dma_length = MTU + 1, .payload_length = MTU));
    arrive(REQUEST(AR_WRITE_MIDDLE, 1, .payload_length = MTU));
    expect_acknowledge(AR_NAK_INVALID_REQUEST, 1);
    assert_int_equal(bytes_written(), MTU);
}

TEST(strays_are_counted_and_ignored)
{
    start();
    arrive(REQUEST(AR_SERVICE_UC | AR_WRITE_ONLY, 0, .dma_length = 4, .payload_length = 4));
    end.from_peer.sgid.raw[15]++;
    feed(SMALL_WRITE(0));
    end.from_peer.sgid.raw[15]--;
    fixture_receive(&end, (const uint8_t *)"\x0a\0\xff\xff\0\0\0\0\0\xff\xff\xfe", AR_BTH_BYTES);
    feed(ACKNOWLEDGE(AR_NAK_ACCESS, 0));
    fixture_settle(&end, false);
    assert_int_equal(sent_count + bytes_written(), 0);
    assert_int_equal(counted(AR_COUNT_MISDIRECTED_PACKETS), 2);
    assert_int_equal(counted(AR_COUNT_MALFORMED_PACKETS), 1);
    arrive(SMALL_WRITE(0));
    expect_acknowledge(AR_ACK_WITHOUT_CREDITS, 0);
}

TEST(a_repeated_atomic_gets_its_old_result)
{
    start();
    for (uint32_t i = 0; i < 6; i++) {
        arrive(REQUEST(AR_FETCH_ADD, i % 3, .swap_add = 5));
        assert_int_equal(sent_count, 1);
        assert_int_equal(sent[0].original, i % 3 * 5);
    }
    assert_int_equal(*(const uint64_t *)end.memory, 15);
    assert_int_equal(counted(AR_COUNT_DUPLICATE_REQUESTS), 3);
}

TEST(a_repeated_read_of_memory_that_has_gone_leaves_the_qp_working)
{
    start();
    struct ibv_mr *mr =
        ar_reg_mr_iova2(fixture_pd, ones, 8, (uintptr_t)ones, IBV_ACCESS_REMOTE_READ);
    const struct ar_packet read =
        REQUEST(AR_READ_REQUEST, 0, .dma_length = 8, .address = (uintptr_t)ones, .rkey = mr->rkey);

    arrive(read);
    assert_int_equal(sent[0].opcode, AR_READ_RESPONSE_ONLY);
    assert_int_equal(ar_dereg_mr(mr), 0);
    arrive(read);
    expect_acknowledge(AR_NAK_ACCESS, 0);
    arrive(SMALL_WRITE(1));
    expect_acknowledge(AR_ACK_WITHOUT_CREDITS, 1);
}

/* As arrive(). Returns what the library logged meanwhile. */
static const char *log_of_arrival(struct ar_packet packet)
{
    static char text[1024];
    const int log = memfd_create("log", MFD_CLOEXEC);
    const int saved = dup(STDERR_FILENO);

    assert_int_equal(dup2(log, STDERR_FILENO), STDERR_FILENO);
    arrive(packet);
    assert_int_equal(dup2(saved, STDERR_FILENO), STDERR_FILENO);
    memset(text, 0, sizeof(text));
    assert_true(pread(log, text, sizeof(text) - 1, 0) >= 0);
    close(log);
    close(saved);
    return text;
}

TEST(a_stale_rkey_is_logged_for_a_new_read_but_not_for_a_duplicate)
{
    /* A short response is copied, and a long one is sent from the region itself. */
    static const uint32_t lengths[] = {8, 64 * MTU};

    for (size_t i = 0; i < ar_countof(lengths); i++) {
        start();
        struct ibv_mr *mr =
            ar_reg_mr_iova2(fixture_pd, end.memory, lengths[i], 0, IBV_ACCESS_REMOTE_READ);
        struct ar_packet read =
            REQUEST(AR_READ_REQUEST, 0, .dma_length = lengths[i], .rkey = mr->rkey);
        const uint32_t packets = ar_packet_count(lengths[i], MTU);

        arrive(read);
        assert_int_equal(sent_count, packets);
        assert_int_equal(ar_dereg_mr(mr), 0);
        assert_string_equal(log_of_arrival(read), "");
        expect_acknowledge(AR_NAK_ACCESS, 0);

        read.psn += packets;
        assert_non_null(strstr(log_of_arrival(read), "is not a valid key"));
        expect_acknowledge(AR_NAK_ACCESS, packets);
    }
}

TEST(a_long_read_is_answered_in_bursts_before_later_acknowledgements)
{
    size_t responses = 0;

    start();
    feed(REQUEST(AR_READ_REQUEST, 0, .dma_length = BYTES));
    feed(SMALL_WRITE(BYTES / MTU));
    fixture_settle(&end, false);
    for (; fixture_deadline(&end) != AR_NEVER; wait_for_timer()) {
        assert_in_range(sent_count, 1, BYTES / MTU / 4);
        assert_int_equal(sent[sent_count - 1].opcode, AR_READ_RESPONSE_MIDDLE);
        responses += sent_count;
    }
    assert_int_equal(responses + sent_count, BYTES / MTU + 1);
    assert_int_equal(sent[sent_count - 2].opcode, AR_READ_RESPONSE_LAST);
    assert_int_equal(sent[sent_count - 1].opcode, AR_ACKNOWLEDGE);
}

/* Starts with two reads of address 0 whose responses are sent from the region itself. */
static void start_with_long_reads(void)
{
    struct ibv_qp_attr attr = fixture_defaults();

    attr.path_mtu = IBV_MTU_4096;
    start_with(IBV_QPT_RC, attr);
    for (uint32_t psn = 0; psn < LONG_READS_PACKETS; psn += LONG_READS_PACKETS / 2)
        feed(REQUEST(AR_READ_REQUEST, psn, .dma_length = LONG_READS_PACKETS / 2 * 4096));
}

TEST(long_reads_that_arrive_together_are_answered_together)
{
    start_with_long_reads();
    assert_int_equal(sent_count, 0);
    assert_false(fixture_settle(&end, true));
    assert_int_equal(sent_count, LONG_READS_PACKETS);
}

TEST(a_long_read_does_not_see_a_later_write)
{
    start_with_long_reads();
    feed(SMALL_WRITE(LONG_READS_PACKETS));
    fixture_settle(&end, false);
    assert_int_equal(end.memory[0], 1);
    assert_int_equal(sent_count, LONG_READS_PACKETS + 1);
    assert_int_equal(first_byte_sent[0] | first_byte_sent[LONG_READS_PACKETS / 2], 0);
}

/* As when a program reads a record and then its version, while the owner changes both. */
TEST(a_short_read_sees_nothing_older_than_the_long_one_before_it)
{
    start_with_long_reads();
    feed(REQUEST(AR_READ_REQUEST, LONG_READS_PACKETS, .dma_length = 8));
    end.memory[0] = 1;
    fixture_settle(&end, false);
    assert_int_equal(sent_count, LONG_READS_PACKETS + 1);
    assert_true(first_byte_sent[LONG_READS_PACKETS] >= first_byte_sent[0]);
}

TEST(without_a_receive_the_nak_names_the_timer)
{
    start();
    arrive(REQUEST(AR_SEND_ONLY, 0));
    expect_acknowledge(AR_AETH_RNR | fixture_defaults().min_rnr_timer, 0);
    assert_int_equal(fixture_post_receive(&end, 0, 0, 0), 0);
    arrive(REQUEST(AR_SEND_ONLY, 0));
    expect_acknowledge(AR_ACK_WITHOUT_CREDITS, 0);
}

TEST(silence_uses_up_retry_cnt_one_timeout_at_a_time)
{
    struct ibv_qp_attr attr = fixture_defaults();

    attr.retry_cnt = 3;
    start_with(IBV_QPT_RC, attr);
    post(IBV_WR_SEND, 1);
    for (int attempt = 0; attempt < 4; attempt++) {
        assert_int_equal(completion(), -1);
        assert_int_equal(sent_count, 1);
        assert_int_equal(sent[0].psn, OWN_PSN);
        assert_int_equal(wait_for_timer(), UINT64_C(4096) << attr.timeout);
    }
    assert_int_equal(completion(), IBV_WC_RETRY_EXC_ERR);

    attr.timeout = 0;
    start_with(IBV_QPT_RC, attr);
    post(IBV_WR_SEND, 1);
    assert_true(fixture_deadline(&end) == AR_NEVER);
}

TEST(rnr_naks_use_up_rnr_retry_at_the_responders_pace)
{
    struct ibv_qp_attr attr = fixture_defaults();

    attr.rnr_retry = 2;
    start_with(IBV_QPT_RC, attr);
    post(IBV_WR_SEND, 1);
    for (int retry = 0; retry < 2; retry++) {
        arrive(ACKNOWLEDGE(AR_AETH_RNR | 14, 0));
        arrive(ACKNOWLEDGE(AR_AETH_RNR | 14, 0));
        assert_int_equal(sent_count, 0);
        assert_int_equal(wait_for_timer(), 1280 * AR_US);
        assert_int_equal(sent_count, 1);
    }
    arrive(ACKNOWLEDGE(AR_AETH_RNR | 14, 0));
    assert_int_equal(completion(), IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST(a_lost_tail_is_probed_long_before_the_timeout)
{
    start();
    post(IBV_WR_SEND, 1);
    arrive(ACKNOWLEDGE(AR_ACK_WITHOUT_CREDITS, 0));
    post(IBV_WR_SEND, 3 * MTU);
    assert_true(wait_for_timer() < 10 * AR_MS);
    assert_int_equal(sent_count, 1);
    assert_int_equal(sent[0].psn, OWN_PSN + 3);
}

TEST(a_tail_probe_asks_for_all_that_a_read_lacks)
{
    start();
    post(IBV_WR_RDMA_READ, 4 * MTU);
    arrive((struct ar_packet){
        .opcode = AR_READ_RESPONSE_FIRST, .psn = OWN_PSN, .payload_length = MTU});
    assert_true(wait_for_timer() < 10 * AR_MS);
    assert_int_equal(sent_count, 1);
    assert_int_equal(sent[0].psn, OWN_PSN + 1);
    assert_int_equal(sent[0].dma_length, 3 * MTU);
}

TEST(the_window_follows_acknowledgements_loss_and_congestion)
{
    start();
    post(IBV_WR_RDMA_WRITE, BYTES);

    const size_t initial = sent_count;
    assert_in_range(initial, 4, BYTES / MTU / 8);
    assert_true(sent[initial - 1].ack_request);
    arrive(ACKNOWLEDGE(AR_ACK_WITHOUT_CREDITS, initial - 1));
    assert_int_equal(sent_count, 2 * initial);
    arrive(ACKNOWLEDGE(AR_NAK_SEQUENCE, initial));
    assert_int_equal(sent[0].psn, OWN_PSN + initial);
    assert_in_range(sent_count, initial, 2 * initial - 1);

    arrive(ACKNOWLEDGE(AR_ACK_WITHOUT_CREDITS, 3 * initial - 1));
    const size_t before = sent_count;
    arrive((struct ar_packet){.opcode = AR_CONGESTION_NOTIFICATION});
    arrive(ACKNOWLEDGE(AR_ACK_WITHOUT_CREDITS, 3 * initial + before - 1));
    assert_in_range(sent_count, before / 2, before * 7 / 8);
}

/* How many responses go out in a period of their pace, with or without a notification in it. */
static size_t responses_in_a_period(bool is_congested)
{
    if (is_congested)
        arrive((struct ar_packet){.opcode = AR_CONGESTION_NOTIFICATION});
    wait_for_timer();
    return sent_count;
}

TEST(read_responses_slow_down_for_congestion_and_recover)
{
    start();
    arrive(REQUEST(AR_READ_REQUEST, 0, .dma_length = BYTES));

    const size_t full = responses_in_a_period(false);
    assert_int_equal(responses_in_a_period(true), full * 3 / 4);
    for (int i = 0; i < 20; i++)
        responses_in_a_period(true);
    assert_int_equal(sent_count, AR_PACE_MIN_PACKETS);
    assert_true(responses_in_a_period(false) > AR_PACE_MIN_PACKETS);
    fixture_now_ns += AR_SECOND;
    fixture_tick(&end);
    assert_int_equal(responses_in_a_period(false), full);
}

TEST(a_late_duplicate_takes_no_resource_from_a_new_read)
{
    const uint32_t packets = BYTES / MTU;

    start();
    const uint32_t slots = fixture_device.limits.rd_atomic;
    arrive(REQUEST(AR_READ_REQUEST, 0, .dma_length = BYTES));
    while (fixture_deadline(&end) != AR_NEVER)
        wait_for_timer();
    for (uint32_t i = 1; i < slots; i++)
        arrive(REQUEST(AR_READ_REQUEST, packets + i - 1, .dma_length = 8));
    arrive(REQUEST(AR_READ_REQUEST, 0, .dma_length = BYTES));
    arrive(REQUEST(AR_READ_REQUEST, packets + slots - 1, .dma_length = 8));
    wait_for_timer();
    assert_int_equal(sent[sent_count - 1].opcode, AR_READ_RESPONSE_ONLY);
    assert_int_equal(sent[sent_count - 1].psn, (PEER_PSN + packets + slots - 1) & AR_PSN_MASK);
}

TEST(a_congestion_mark_draws_a_notification)
{
    start();
    end.from_peer.traffic_class = IPTOS_ECN_CE;
    feed(SMALL_WRITE(0));
    feed(SMALL_WRITE(1));
    fixture_settle(&end, false);
    assert_int_equal(sent_count, 2);
    assert_int_equal(sent[0].opcode, AR_CONGESTION_NOTIFICATION);
    assert_int_equal(sent[0].dest_qpn, fixture_defaults().dest_qp_num);
}

TEST(reads_keep_to_max_rd_atomic_and_refuse_a_wrong_response)
{
    struct ar_packet response = {
        .opcode = AR_READ_RESPONSE_ONLY, .psn = OWN_PSN, .payload_length = 8};

    start();
    for (int i = 0; i < 9; i++)
        post(IBV_WR_RDMA_READ, 8);
    assert_int_equal(sent_count, fixture_defaults().max_rd_atomic);
    arrive(response);
    assert_int_equal(sent_count, 1);
    assert_int_equal(completion(), IBV_WC_SUCCESS);
    response.psn++;
    response.payload_length = 12;
    arrive(response);
    assert_int_equal(completion(), IBV_WC_BAD_RESP_ERR);
    assert_int_equal(bytes_written(), 8);
}

/* Returns how many requests it took. */
static uint32_t reply_until_held(void)
{
    bool held = false;
    uint32_t rounds = 0;

    start();
    for (; !held; rounds++) {
        assert_true(rounds < 100);
        sent_count = 0;
        feed(SMALL_WRITE(rounds));
        held = fixture_settle(&end, true);
        assert_int_equal(sent_count, !held);
        post(IBV_WR_SEND, 8);
        assert_int_equal(sent_count, 2);
    }
    return rounds;
}

TEST(only_a_program_that_keeps_replying_has_its_acknowledgement_held)
{
    const uint32_t rounds = reply_until_held();

    assert_true(rounds > 4);
    assert_int_equal(sent[1].opcode, AR_ACKNOWLEDGE);

    feed(SMALL_WRITE(rounds));
    assert_true(fixture_settle(&end, true));
    sent_count = 0;
    fixture_settle(&end, false);
    expect_acknowledge(AR_ACK_WITHOUT_CREDITS, rounds);
    feed(SMALL_WRITE(rounds + 1));
    assert_false(fixture_settle(&end, true));
}

TEST(a_held_acknowledgement_waits_for_a_time_and_not_for_polls)
{
    const uint32_t rounds = reply_until_held();

    sent_count = 0;
    feed(SMALL_WRITE(rounds));
    for (int poll = 0; poll < 1000; poll++, fixture_now_ns++)
        assert_true(fixture_settle(&end, true));
    assert_int_equal(sent_count, 0);
    fixture_now_ns += 20 * AR_US;
    assert_false(fixture_settle(&end, true));
    expect_acknowledge(AR_ACK_WITHOUT_CREDITS, rounds);

    /* The reply may have been waiting for that ACK's effect, so the next is not held. */
    post(IBV_WR_SEND, 8);
    feed(SMALL_WRITE(rounds + 1));
    assert_false(fixture_settle(&end, true));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_acknowledgement_covers_a_batch_across_the_wrap),
        cmocka_unit_test(what_asked_for_no_acknowledgement_gets_one_as_the_qp_ends),
        cmocka_unit_test(a_gap_draws_one_nak_for_each_attempt),
        cmocka_unit_test(bad_requests_get_their_nak_and_touch_nothing),
        cmocka_unit_test(a_write_cannot_outgrow_its_announced_length),
        cmocka_unit_test(strays_are_counted_and_ignored),
        cmocka_unit_test(a_repeated_atomic_gets_its_old_result),
        cmocka_unit_test(a_repeated_read_of_memory_that_has_gone_leaves_the_qp_working),
        cmocka_unit_test(a_stale_rkey_is_logged_for_a_new_read_but_not_for_a_duplicate),
        cmocka_unit_test(a_long_read_is_answered_in_bursts_before_later_acknowledgements),
        cmocka_unit_test(long_reads_that_arrive_together_are_answered_together),
        cmocka_unit_test(a_long_read_does_not_see_a_later_write),
        cmocka_unit_test(a_short_read_sees_nothing_older_than_the_long_one_before_it),
        cmocka_unit_test(without_a_receive_the_nak_names_the_timer),
        cmocka_unit_test(silence_uses_up_retry_cnt_one_timeout_at_a_time),
        cmocka_unit_test(rnr_naks_use_up_rnr_retry_at_the_responders_pace),
        cmocka_unit_test(a_lost_tail_is_probed_long_before_the_timeout),
        cmocka_unit_test(a_tail_probe_asks_for_all_that_a_read_lacks),
        cmocka_unit_test(the_window_follows_acknowledgements_loss_and_congestion),
        cmocka_unit_test(read_responses_slow_down_for_congestion_and_recover),
        cmocka_unit_test(a_late_duplicate_takes_no_resource_from_a_new_read),
        cmocka_unit_test(a_congestion_mark_draws_a_notification),
        cmocka_unit_test(reads_keep_to_max_rd_atomic_and_refuse_a_wrong_response),
        cmocka_unit_test(only_a_program_that_keeps_replying_has_its_acknowledgement_held),
        cmocka_unit_test(a_held_acknowledgement_waits_for_a_time_and_not_for_polls),
    };

    /* One test reads the log. Only this level has no limit on the lines in a second. */
    setenv("ANYRDMA_LOG", "debug", 1);
    unsetenv("ANYRDMA_LOG_FILE");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
