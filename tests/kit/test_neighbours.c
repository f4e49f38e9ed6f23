/* In a group with a small pool, one channel goes on whatever the others and their peers do. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bare_peer.h"
#include "kit/channel/state.h"

#define RECEIVES 4
#define BUFFERS 12
#define CROWD 6
#define EAGER 8000
#define LARGE 100000
#define WINDOW 15

static struct pair healthy;

static void start_small_server(void)
{
    if (!device_limits()->max_srq)
        skip();
    start_groups(OPTIONS(group, .receive_buffers = RECEIVES, .max_buffers = BUFFERS,
                         .max_channels = CROWD + 1));
    healthy = connect_pair(NULL, NULL);
}

static void check_health(void)
{
    for (uint64_t i = 0; i < 2 * WINDOW; i++)
        exchange_patterns(healthy, i % 8 ? EAGER : LARGE, i);
    assert_true(group_stats(server).buffers <= BUFFERS);
}

/* Only the SRQ has buffers, and it has all of its own: that many messages need no RNR retry. */
static void expect_pool_restored(void)
{
    spy.allows_rnr = false;

    const struct pair pair = connect_pair(NULL, NULL);

    while (group_stats(server).buffers_in_use != RECEIVES)
        drive_groups();
    for (uint64_t i = 0; i < RECEIVES; i++)
        assert_ok(send_pattern(pair.client, EAGER, i));
    assert_ok(anyrdma_channel_flush(pair.client, PATIENCE_MS));
    for (uint64_t i = 0; i < RECEIVES; i++)
        expect_pattern(pair.served, EAGER, i);
    stop_groups();
}

static void channels_that_nobody_reads(void **state)
{
    struct pair unread[CROWD];

    (void)state;
    start_small_server();
    for (size_t i = 0; i < CROWD; i++) {
        unread[i] = connect_pair(NULL, NULL);
        for (uint64_t j = 0; j < 2 * WINDOW; j++)
            assert_ok(send_pattern(unread[i].client, EAGER, i * 100 + j));
    }
    /* Their windows bound what they make the server hold. */
    while (group_stats(server).copied_messages < CROWD * WINDOW - (BUFFERS - RECEIVES) / 2)
        drive_groups();
    for (int i = 0; i < 100; i++)
        drive_groups();
    assert_int_equal(group_stats(server).copied_messages,
                     CROWD * WINDOW - (BUFFERS - RECEIVES) / 2);
    check_health();
    for (size_t i = 0; i < CROWD; i++) {
        for (uint64_t j = 0; j < (i % 2 ? 2 * WINDOW : 1); j++)
            expect_pattern(unread[i].served, EAGER, i * 100 + j);
        anyrdma_channel_close(unread[i].served, 0);
    }
    expect_pool_restored();
}

/* In a child: sends on many channels until it is killed. */
static void be_a_crowd(const char *service)
{
    struct anyrdma_group_event event;
    uint64_t count = 0;

    (void)service;
    server = NULL;
    spy.allows_rnr = true;
    assert_ok(anyrdma_group_create(port, NULL, &clients));
    for (size_t i = 0; i < CROWD; i++)
        assert_ok(anyrdma_channel_watch(start_client(OPTIONS(channel, .max_backlog_bytes = LARGE)),
                                        WRITABLE));
    while (anyrdma_group_next_event(clients, PATIENCE_MS, &event, sizeof(event)) == 0) {
        if (event.events & ENDED)
            anyrdma_channel_close(event.channel, 0);
        else
            send_pattern(event.channel, ++count % 11 ? EAGER : LARGE, 0);
    }
}

static pid_t admit_a_crowd(struct anyrdma_channel **crowd)
{
    const pid_t peer = start_peer(be_a_crowd, NULL);

    for (size_t i = 0; i < CROWD; i++)
        crowd[i] = accept_next(OPTIONS(channel, .max_backlog_bytes = 2 * LARGE));
    for (size_t i = 0; i < CROWD; i++)
        assert_gives(await_events(crowd[i], READABLE), READABLE);
    return peer;
}

static void kill_peer(pid_t peer)
{
    assert_ok(kill(peer, SIGKILL));
    assert_int_equal(waitpid(peer, NULL, 0), peer);
}

static void bury_the_crowd(struct anyrdma_channel **crowd)
{
    for (size_t i = 0; i < CROWD; i++)
        assert_ok(anyrdma_channel_watch(crowd[i], 0));
    for (size_t i = 0; i < CROWD; i++) {
        const struct anyrdma_group_event event = next_event_of(server);

        assert_true(event.channel != healthy.served && event.events == ENDED);
        assert_gives(anyrdma_channel_status(event.channel), -ECONNRESET);
        anyrdma_channel_close(event.channel, 0);
    }
    assert_int_equal(group_stats(server).channels, 1);
}

static void peers_that_are_stopped(void **state)
{
    struct anyrdma_channel *crowd[CROWD];

    (void)state;
    start_small_server();

    const pid_t peer = admit_a_crowd(crowd);

    /* Once their windows are full, none of them is in the middle of a message. */
    for (size_t i = 0; i < CROWD; i++) {
        while (crowd[i]->flow.taken < WINDOW)
            drive_groups();
    }
    assert_ok(kill(peer, SIGSTOP));
    assert_int_equal(waitpid(peer, NULL, WUNTRACED), peer);
    for (size_t i = 0; i < CROWD; i++) {
        assert_ok(send_pattern(crowd[i], LARGE, 0));
        while (send_pattern(crowd[i], EAGER, 0) == 0)
            continue;
    }
    check_health();
    kill_peer(peer);
    bury_the_crowd(crowd);
    expect_pool_restored();
}

static void receive_from(struct anyrdma_channel **crowd, size_t messages)
{
    for (size_t i = 0; i < messages; i++) {
        assert_gives(await_events(crowd[i % CROWD], READABLE), READABLE);
        assert_ok(
            anyrdma_channel_receive(crowd[i % CROWD], &(const void *){NULL}, &(size_t){0}, 0));
    }
}

/* There are more of them than receives, so a receive that each took along would stop the group. */
static void peers_that_die_or_are_dropped_in_full_flow(void **state)
{
    struct anyrdma_channel *crowd[CROWD];

    (void)state;
    start_small_server();
    for (size_t round = 0; round < 6; round++) {
        const pid_t peer = admit_a_crowd(crowd);

        receive_from(crowd, 100 + 7 * round);
        for (size_t i = 0; round % 2 && i < CROWD; i++)
            anyrdma_channel_close(crowd[i], 0);
        kill_peer(peer);
        if (round % 2 == 0)
            bury_the_crowd(crowd);
        check_health();
    }
    expect_pool_restored();
}

static void fetch_until_the_end(const char *service)
{
    struct anyrdma_channel *channel;

    assert_ok(anyrdma_channel_connect(port, LOOPBACK, service, NULL, &channel));
    while (!anyrdma_channel_receive(channel, &(const void *){NULL}, &(size_t){0}, PATIENCE_MS))
        continue;
}

/* The peer spends nearly all of its time inside a read, which a close must not wait for. */
static void peers_that_are_stopped_in_a_fetch(void **state)
{
    struct anyrdma_pool *pool;
    struct anyrdma_buffer *buffer;

    (void)state;
    start_small_server();
    assert_ok(anyrdma_pool_create(anyrdma_port_pd(port),
                                  OPTIONS(pool, .buffer_size = 16 << 20, .max_buffers = 1), &pool));
    assert_ok(anyrdma_pool_get(pool, &buffer));

    struct ibv_mr *mr =
        ibv_reg_mr(anyrdma_port_pd(port), buffer->data, buffer->capacity, IBV_ACCESS_MW_BIND);
    for (int round = 0; round < 6; round++) {
        const pid_t peer = start_peer(fetch_until_the_end, server_service.text);
        struct anyrdma_channel *channel = accept_next(NULL);

        for (int i = 0; i < 40; i++)
            assert_ok(anyrdma_channel_lend(channel, mr->addr, mr->length, mr, PATIENCE_MS));
        assert_ok(kill(peer, SIGSTOP));
        assert_int_equal(waitpid(peer, NULL, WUNTRACED), peer);
        anyrdma_channel_close(channel, 0);
        check_health();
        kill_peer(peer);
    }
    expect_pool_restored();
    assert_ok(ibv_dereg_mr(mr));
    anyrdma_pool_destroy(pool);
}

static void a_send_that_found_no_memory_is_tried_again(void **state)
{
    (void)state;
    start_small_server();
    assert_gives(await_events(healthy.served, WRITABLE), WRITABLE);
    spy.unsupported = "ibv_reg_mr";
    assert_ok(send_pattern(healthy.served, EAGER, 1));
    assert_ok(anyrdma_group_arm(server));
    spy.unsupported = NULL;
    assert_true(is_readable(anyrdma_group_fd(server), PATIENCE_MS));
    expect_pattern(healthy.client, EAGER, 1);
    stop_groups();
}

static void expect_distrust(struct bare_peer *peer, const char *text)
{
    assert_gives(await_end(peer->served), -EPROTO);
    assert_message(text);
    check_health();
    destroy_bare_peer(peer);
}

static struct bare_peer *offer_from_new_peer(struct ar_flow_offer offer)
{
    struct bare_peer *peer =
        connect_bare_peer(AR_FLOW_HELLO_SIZE, OPTIONS(channel, .group = server));
    uint8_t bytes[AR_FLOW_OFFER_SIZE];

    ar_flow_encode_offer(&offer, bytes);
    bare_send(peer, (uint32_t)AR_FLOW_OFFER << 30, bytes, sizeof(bytes));
    return peer;
}

static void peers_that_break_the_protocol(void **state)
{
    const uint32_t data = (uint32_t)AR_FLOW_DATA << 30;

    (void)state;
    start_small_server();

    struct bare_peer *peer =
        connect_bare_peer(AR_FLOW_HELLO_SIZE, OPTIONS(channel, .group = server, .buffers = 6));

    for (int i = 0; i < 3 * RECEIVES; i++)
        bare_send(peer, data, "flood", 5);
    expect_distrust(peer, "without a credit");

    expect_distrust(offer_from_new_peer((struct ar_flow_offer){.length = (16 << 20) + 1}),
                    "impossible");
    expect_distrust(offer_from_new_peer((struct ar_flow_offer){4096, 100, 1, false}),
                    "cannot be read");

    peer = offer_from_new_peer((struct ar_flow_offer){.length = 4, .pushed = true});
    bare_send(peer, data, "piece", 5);
    expect_distrust(peer, "no piece");

    /* One that never sends what it has offered holds only the memory for that. */
    peer = offer_from_new_peer((struct ar_flow_offer){.length = LARGE, .pushed = true});
    check_health();
    assert_ok(anyrdma_channel_status(peer->served));
    destroy_bare_peer(peer);
    expect_pool_restored();
}

int run_neighbour_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(channels_that_nobody_reads),
        TEST(peers_that_are_stopped),
        TEST(peers_that_are_stopped_in_a_fetch),
        TEST(a_send_that_found_no_memory_is_tried_again),
        TEST(peers_that_die_or_are_dropped_in_full_flow),
        TEST(peers_that_break_the_protocol),
    };

    return cmocka_run_group_tests_name("neighbours", tests, NULL, NULL);
}
