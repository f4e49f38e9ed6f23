/*
 * A peer can read only the message that was offered to it, and only until it has been fetched.
 * Each case runs on lone channels and in a group, for copies and for loans. A refused read breaks
 * its QP, so each is tried by a new client.
 */
#include "bare_peer.h"
#include "perf/pattern.h"

#define LENGTH 20000
#define SECRET 7
#define FETCHED ((uint32_t)AR_FLOW_UPDATE << 30 | 1 << 14 | 1)

static struct {
    struct anyrdma_channel_options options;
    struct ibv_mr *loans; /* NULL while messages are copied */
    uint8_t bytes[LENGTH + 2];
} setting;

static struct bare_peer *connect_client(void)
{
    return connect_bare_peer(AR_FLOW_HELLO_SIZE, &setting.options);
}

static struct ar_flow_offer offer_secret(struct bare_peer *peer)
{
    uint8_t *message = setting.bytes + 1;

    ar_pattern_fill(message, LENGTH, SECRET);
    assert_ok(setting.loans ? anyrdma_channel_lend(peer->served, message, LENGTH, setting.loans, 0)
                            : anyrdma_channel_send(peer->served, message, LENGTH, 0));
    return bare_receive_offer(peer);
}

/* The region that the latest message lies in. A peer could guess its key. */
static const struct ibv_mr *region_of_secret(void)
{
    const struct ibv_mr *mr = setting.loans ? setting.loans : spy.last_region;

    assert_int_equal(
        ar_pattern_check((uint8_t *)mr->addr + (setting.loans != NULL), LENGTH, SECRET), LENGTH);
    return mr;
}

static void expect_secret(struct bare_peer *peer, struct ar_flow_offer offer)
{
    assert_int_equal(bare_read(peer, offer.address, offer.length, offer.rkey), IBV_WC_SUCCESS);
    assert_int_equal(ar_pattern_check(peer->read, LENGTH, SECRET), LENGTH);
}

/* Destroys the peer. */
static void expect_refusal(struct bare_peer *peer, uint64_t address, size_t length, uint32_t rkey)
{
    static const uint8_t nothing[BARE_READ_SIZE];

    assert_int_equal(bare_read(peer, address, length, rkey), IBV_WC_REM_ACCESS_ERR);
    assert_memory_equal(peer->read, nothing, sizeof(nothing));
    destroy_bare_peer(peer);
}

static void report_fetch(struct bare_peer *peer)
{
    bare_send(peer, FETCHED, NULL, 0);
    assert_gives(await_events(peer->served, FLUSHED), FLUSHED);
    assert_int_equal(anyrdma_channel_loans(peer->served), 0);
}

static void read_anothers_message(void)
{
    struct bare_peer *other = connect_client();
    struct bare_peer *guesser = connect_client();
    struct bare_peer *owner = connect_client();
    const struct ar_flow_offer offer = offer_secret(owner);

    expect_refusal(other, offer.address, offer.length, offer.rkey);
    expect_refusal(guesser, offer.address, offer.length, region_of_secret()->rkey);
    expect_secret(owner, offer);
    destroy_bare_peer(owner);
}

static void read_beyond_the_message(void)
{
    for (size_t before = 0; before < 2; before++) {
        struct bare_peer *peer = connect_client();
        const struct ar_flow_offer offer = offer_secret(peer);

        expect_secret(peer, offer);
        expect_refusal(peer, offer.address - before, offer.length + 1, offer.rkey);
    }
}

static void read_after_the_fetch(void)
{
    /* The second time, the memory and the window serve the next message. */
    for (int reused = 0; reused < 2; reused++) {
        struct bare_peer *next = connect_client();
        struct bare_peer *peer = connect_client();
        const struct ar_flow_offer offer = offer_secret(peer);

        expect_secret(peer, offer);
        report_fetch(peer);
        if (reused)
            expect_secret(next, offer_secret(next));
        expect_refusal(peer, offer.address, offer.length, offer.rkey);
        destroy_bare_peer(next);
    }
}

/* With no window there is no key to give, and that of the region opens nothing. */
static void read_what_is_pushed(void)
{
    struct bare_peer *other = connect_client();
    struct bare_peer *owner = connect_client();
    const struct ar_flow_offer offer = offer_secret(owner);
    const struct ibv_mr *mr = region_of_secret();

    assert_true(offer.pushed && !offer.address && !offer.rkey);
    expect_refusal(other, (uintptr_t)mr->addr, LENGTH, mr->rkey);
    report_fetch(owner);
    for (size_t done = 0, length; done < LENGTH; done += length) {
        const uint8_t *piece = bare_receive(owner, AR_FLOW_DATA, &length);

        assert_true(length <= LENGTH - done);
        assert_memory_equal(piece, setting.bytes + 1 + done, length);
    }
    assert_int_equal(channel_stats(owner->served).pushed_messages, 1);
    expect_refusal(owner, (uintptr_t)mr->addr, LENGTH, mr->rkey);
}

static void in_every_setting(void (*attempt)(void))
{
    struct ibv_mr *mr =
        ibv_reg_mr(anyrdma_port_pd(port), setting.bytes, sizeof(setting.bytes), IBV_ACCESS_MW_BIND);

    assert_non_null(mr);
    for (int i = 0; i < 4; i++) {
        start_server(NULL);
        setting.options = *OPTIONS(channel, .group = i % 2 ? server : NULL);
        setting.loans = i / 2 ? mr : NULL;
        attempt();
        stop_groups();
    }
    assert_ok(ibv_dereg_mr(mr));
    assert_int_equal(spy.region_access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE), 0);
}

static void need_windows(void)
{
    if (!has_windows())
        skip();
}

static void no_key_reads_anothers_message(void **state)
{
    (void)state;
    need_windows();
    in_every_setting(read_anothers_message);
}

static void no_key_reads_beyond_its_message(void **state)
{
    (void)state;
    need_windows();
    in_every_setting(read_beyond_the_message);
}

static void no_key_reads_after_the_fetch(void **state)
{
    (void)state;
    need_windows();
    in_every_setting(read_after_the_fetch);
}

static void with_no_windows_nothing_can_be_read(void **state)
{
    (void)state;
    spy.unsupported = "ibv_alloc_mw"; /* though they are advertised */
    in_every_setting(read_what_is_pushed);
    spy.unsupported = NULL;
    hide_windows();
    in_every_setting(read_what_is_pushed);
}

static void the_windows_of_soft_roce_and_hns_are_not_trusted(void **state)
{
    (void)state;
    device_limits()->vendor_id = 0xffffff;
    device_limits()->vendor_part_id = 0;
    in_every_setting(read_what_is_pushed);
    device_limits()->vendor_id = 0x19e5;
    in_every_setting(read_what_is_pushed);
}

static void a_released_peer_is_served_or_refused(void **state)
{
    size_t length;

    (void)state;
    need_windows();
    start_server(NULL);
    setting.loans = NULL;

    struct bare_peer *peer = connect_bare_peer(AR_FLOW_SHORT_HELLO_SIZE, NULL);

    expect_secret(peer, offer_secret(peer));
    report_fetch(peer);
    destroy_bare_peer(peer);

    hide_windows();
    peer = connect_bare_peer(AR_FLOW_SHORT_HELLO_SIZE, NULL);
    assert_gives(send_pattern(peer->served, LENGTH, 0), -EMSGSIZE);
    assert_message("too old");
    assert_ok(send_pattern(peer->served, BARE_BUFFER_SIZE, 1));

    const uint8_t *bytes = bare_receive(peer, AR_FLOW_DATA, &length);

    assert_int_equal(ar_pattern_check(bytes, length, 1), BARE_BUFFER_SIZE);
    destroy_bare_peer(peer);
    stop_groups();
}

static void a_loan_must_lie_in_its_region(void **state)
{
    struct ibv_mr *mr = ibv_reg_mr(anyrdma_port_pd(port), setting.bytes, 100, IBV_ACCESS_MW_BIND);

    (void)state;
    start_groups(NULL);

    const struct pair pair = connect_pair(NULL, NULL);

    assert_gives(anyrdma_channel_lend(pair.client, setting.bytes, 100, NULL, 0), -EINVAL);
    assert_gives(anyrdma_channel_lend(pair.client, setting.bytes + 1, 100, mr, 0), -EINVAL);
    ar_pattern_fill(setting.bytes, 100, 3);
    /* Closing the channel takes its windows away, or the region could not be deregistered. */
    assert_ok(anyrdma_channel_lend(pair.client, setting.bytes, 100, mr, 0));
    expect_pattern(pair.served, 100, 3);
    assert_ok(anyrdma_channel_lend(pair.client, setting.bytes, 100, mr, 0));
    assert_gives(anyrdma_channel_close(pair.client, 0), -EAGAIN);
    assert_ok(ibv_dereg_mr(mr));
    stop_groups();
}

int run_isolation_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(no_key_reads_anothers_message),
        TEST(no_key_reads_beyond_its_message),
        TEST(no_key_reads_after_the_fetch),
        TEST(with_no_windows_nothing_can_be_read),
        TEST(the_windows_of_soft_roce_and_hns_are_not_trusted),
        TEST(a_released_peer_is_served_or_refused),
        TEST(a_loan_must_lie_in_its_region),
    };

    return cmocka_run_group_tests_name("isolation", tests, NULL, NULL);
}
