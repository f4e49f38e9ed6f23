/* Groups: their events and options, and what a channel can do in one. */
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "groups.h"
#include "kit/channel/failure.h"
#include "perf/pattern.h"

#define WITH_DATA(text) OPTIONS(connection, .private_data = (text), .private_length = sizeof(text))

static const size_t sizes[] = {0, 1, 128, 129, 8192, 8193, 100000, LARGEST_MESSAGE};

static void expect_event(struct anyrdma_channel *channel, uint32_t events)
{
    const struct anyrdma_group_event event = next_event_of(server);

    assert_ptr_equal(event.channel, channel);
    assert_int_equal(event.events, events);
}

static void expect_no_event(void)
{
    struct anyrdma_group_event event;

    assert_gives(anyrdma_group_next_event(server, 2, &event, sizeof(event)), -EAGAIN);
    assert_true(!event.channel && !event.request);
}

static void exchange_every_size(void)
{
    const struct pair pairs[] = {connect_pair(NULL, NULL), connect_pair(NULL, NULL)};

    for (size_t i = 0; i < 2 * ar_countof(sizes); i++)
        exchange_patterns(pairs[i % 2], sizes[i / 2], i);
    assert_int_equal(group_stats(server).channels, 2);
    stop_groups();
}

static void messages_of_every_size(void **state)
{
    (void)state;
    start_groups(OPTIONS(group, .flags = ANYRDMA_GROUP_NO_LOCK));
    exchange_every_size();
}

static void a_device_with_no_srq_and_no_windows_serves(void **state)
{
    struct anyrdma_channel *none;

    (void)state;
    device_limits()->max_srq = 0;
    hide_windows();
    spy.unsupported = "ibv_create_srq";
    start_groups(NULL);
    assert_int_equal(group_stats(server).shared_receives, 0);
    exchange_every_size();

    start_groups(OPTIONS(group, .max_buffers = 30));
    exchange_patterns(connect_pair(NULL, NULL), 5000, 0);
    start_client(NULL);
    assert_gives(anyrdma_channel_accept(next_request(), OPTIONS(channel, .group = server), &none),
                 -ENOSPC);
    assert_message("no SRQ");
    stop_groups();
}

static void small_limits_of_the_device_are_kept(void **state)
{
    struct anyrdma_channel *channel;

    (void)state;
    if (!device_limits()->max_srq)
        skip();
    device_limits()->max_qp_wr = 7;
    device_limits()->max_srq_wr = 5;
    device_limits()->max_cqe = 40;
    assert_gives(anyrdma_group_create(port, OPTIONS(group, .receive_buffers = 6), &server),
                 -EINVAL);
    assert_message("receive_buffers is 6");
    assert_gives(anyrdma_group_create(port, OPTIONS(group, .send_depth = 8), &server), -EINVAL);
    assert_message("send_depth is 8");
    assert_gives(anyrdma_group_create(port, OPTIONS(group, .max_channels = 9), &server), -EINVAL);
    assert_message("max_channels is 9");
    assert_gives(
        anyrdma_channel_connect(port, LOOPBACK, "1", OPTIONS(channel, .buffers = 12), &channel),
        -EINVAL);
    assert_message("buffers is 12");
    start_groups(NULL);
    assert_int_equal(group_stats(server).shared_receives, 5);
    exchange_every_size();
}

static void ready_channels_take_turns(void **state)
{
    struct pair pairs[3];
    struct anyrdma_channel *order[ar_countof(pairs)];

    (void)state;
    start_groups(NULL);
    for (size_t i = 0; i < ar_countof(pairs); i++) {
        pairs[i] = connect_pair(NULL, NULL);
        anyrdma_channel_set_context(pairs[i].served, &pairs[i]);
    }
    expect_no_event();
    for (size_t i = 0; i < 4 * ar_countof(pairs); i++)
        assert_ok(send_pattern(pairs[i / 4].client, 300, i));
    for (size_t i = 0; i < ar_countof(pairs); i++)
        assert_gives(await_events(pairs[i].client, FLUSHED), FLUSHED);
    for (size_t i = 0; i < ar_countof(pairs); i++)
        assert_gives(await_events(pairs[i].served, READABLE), READABLE);
    for (size_t i = 0; i < 4 * ar_countof(pairs); i++) {
        const struct anyrdma_group_event event = next_event_of(server);
        const struct pair *pair = anyrdma_channel_context(event.channel);

        if (i < ar_countof(pairs))
            order[i] = event.channel;
        assert_true(event.channel == order[i % ar_countof(pairs)] && event.events == READABLE);
        expect_pattern(event.channel, 300, (size_t)(pair - pairs) * 4 + i / ar_countof(pairs));
    }
    expect_no_event();
    stop_groups();
}

static void watched_events_are_reported_while_they_hold(void **state)
{
    uint64_t sent = 0;

    (void)state;
    start_groups(NULL);

    const struct pair pair = connect_pair(NULL, OPTIONS(channel, .max_backlog_bytes = 1));

    assert_ok(anyrdma_channel_watch(pair.served, WRITABLE));
    expect_event(pair.served, WRITABLE);
    expect_event(pair.served, WRITABLE);
    while (send_pattern(pair.served, 8, sent) == 0)
        sent++;
    expect_no_event();
    for (uint64_t i = 0; i < sent; i++)
        expect_pattern(pair.client, 8, i);
    expect_event(pair.served, WRITABLE);

    assert_ok(anyrdma_channel_watch(pair.served, FLUSHED));
    assert_ok(send_pattern(pair.served, 8, 0));
    expect_event(pair.served, FLUSHED);

    /* The end comes after the messages, for a program that wants them. */
    assert_ok(anyrdma_channel_watch(pair.served, 0));
    assert_ok(send_pattern(pair.client, 8, 1));
    assert_gives(await_events(pair.client, FLUSHED), FLUSHED);
    expect_no_event();
    assert_ok(anyrdma_channel_close(pair.client, 0));
    expect_event(pair.served, ENDED);
    assert_ok(anyrdma_channel_watch(pair.served, READABLE));
    expect_event(pair.served, READABLE);
    expect_pattern(pair.served, 8, 1);
    expect_event(pair.served, ENDED);
    assert_gives(anyrdma_channel_status(pair.served), -EPIPE);
    assert_ok(anyrdma_channel_close(pair.served, 0));
    expect_no_event();
    stop_groups();
}

static void sleep_until_an_event(struct anyrdma_channel *sender)
{
    int ready;

    do {
        /* The pieces of a pushed message go only inside the sender's calls. */
        while (sender && channel_stats(sender).pushed_messages &&
               !is_readable(anyrdma_group_fd(server), 0)) {
            anyrdma_channel_wait(sender, READABLE, 0);
            check_patience();
        }
        assert_true(is_readable(anyrdma_group_fd(server), PATIENCE_MS));
        ready = anyrdma_group_arm(server);
    } while (!ready);
    assert_gives(ready, 1);
}

static void fall_asleep(void)
{
    do
        assert_gives(anyrdma_group_arm(server), 0);
    while (is_readable(anyrdma_group_fd(server), 2));
}

static void the_descriptor_wakes_for_messages_and_sockets(void **state)
{
    (void)state;
    start_groups(NULL);

    const struct pair pair = connect_pair(NULL, NULL);

    for (uint64_t i = 0; i < 6; i++) {
        fall_asleep();
        assert_ok(send_pattern(pair.client, i % 2 ? 40000 : 4, i));
        sleep_until_an_event(pair.client);
        expect_event(pair.served, READABLE);
        expect_pattern(pair.served, i % 2 ? 40000 : 4, i);
    }
    fall_asleep();
    anyrdma_channel_close(pair.client, 0);
    sleep_until_an_event(NULL);
    expect_event(pair.served, ENDED);
    stop_groups();
}

static void private_data_goes_both_ways(void **state)
{
    static const char longest[ANYRDMA_CHANNEL_MAX_PRIVATE_DATA] = "question";
    const struct sockaddr_in source = {AF_INET, 0, {htonl(INADDR_LOOPBACK + 8)}, {0}};
    struct anyrdma_connection_options *asking = WITH_DATA(longest);
    struct anyrdma_connection_info info;
    struct anyrdma_channel *served;
    size_t length;

    (void)state;
    start_groups(NULL);
    asking->source = (const struct sockaddr *)&source;
    asking->read_depth = 2;

    struct anyrdma_channel *client = start_client(OPTIONS(channel, .connection = asking));
    struct anyrdma_connection *request = next_request();

    assert_string_equal(anyrdma_channel_request_data(request, &length), longest);
    assert_int_equal(length, sizeof(longest));
    assert_ok(anyrdma_channel_accept(
        request, OPTIONS(channel, .group = server, .connection = WITH_DATA("yes")), &served));
    assert_ok(await_status(client));
    anyrdma_channel_get_info(served, &info, sizeof(info));
    assert_int_equal(((struct sockaddr_in *)&info.peer_address)->sin_addr.s_addr,
                     source.sin_addr.s_addr);
    assert_int_equal(info.read_depth, 2);
    assert_string_equal(anyrdma_channel_private_data(client, &length), "yes");
    assert_int_equal(length, 4);
    anyrdma_channel_close(client, 0);
    assert_gives(await_end(served) < 0, true);
    assert_string_equal(anyrdma_channel_private_data(served, &length), longest);

    client = start_client(NULL);
    request = next_request();
    assert_non_null(anyrdma_channel_request_data(request, &length));
    assert_int_equal(length, 0);
    assert_ok(anyrdma_connection_reject(request, "no", 3));
    anyrdma_connection_destroy(request);

    const struct anyrdma_group_event event = next_event_of(clients);

    assert_true(event.channel == client && event.events == ENDED);
    assert_gives(anyrdma_channel_status(client), -ECONNREFUSED);
    assert_message("by its program's choice");
    assert_string_equal(anyrdma_channel_private_data(client, &length), "no");
    stop_groups();
}

static void expect_refused_for_resources(const struct anyrdma_channel_options *options, int status,
                                         rlim_t descriptors)
{
    struct anyrdma_channel *client = start_client(NULL);
    struct anyrdma_connection *request = next_request();
    struct anyrdma_connection_info info;
    struct anyrdma_channel *none;
    struct rlimit limit;

    assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
    assert_ok(
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){descriptors ?: limit.rlim_cur, limit.rlim_max}));
    assert_gives(anyrdma_channel_accept(request, options, &none), status);
    assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
    assert_gives(await_status(client), -ECONNREFUSED);
    anyrdma_channel_get_info(client, &info, sizeof(info));
    assert_int_equal(info.reject_reason, ANYRDMA_REJECT_RESOURCES);
}

static void errors_blame_the_right_end(void **state)
{
    (void)state;
    start_groups(OPTIONS(group, .max_channels = 1));

    struct pair pair = connect_pair(NULL, NULL);

    expect_refused_for_resources(OPTIONS(channel, .group = server), -ENOSPC, 0);
    expect_refused_for_resources(NULL, -EMFILE, 3);

    spy.unsupported = "ibv_post_send";
    assert_gives(send_pattern(pair.served, 1, 0), -EIO);
    assert_message("cannot post");
    spy.unsupported = NULL;
    assert_gives(await_end(pair.client), -ECONNRESET);
    assert_message("a failure of its own");

    /* Its place is free at once. */
    anyrdma_channel_close(pair.served, 0);
    exchange_patterns(connect_pair(NULL, NULL), 500, 0);
    stop_groups();
}

static void take_port_down(struct ibv_port_attr *attributes)
{
    attributes->state = IBV_PORT_DOWN;
}

static void failed_requests_blame_the_right_end(void **state)
{
    static const struct {
        struct ibv_wc completion;
        bool port_is_down;
        int status;
        const char *told; /* to the peer */
    } cases[] = {
        {{.wr_id = 3, .status = IBV_WC_RETRY_EXC_ERR}, false, -ECONNRESET, "channel, and"},
        {{.wr_id = 3, .status = IBV_WC_RETRY_EXC_ERR}, true, -ENETDOWN, "failure of its own"},
        {{.wr_id = 3, .status = IBV_WC_LOC_PROT_ERR}, false, -EIO, "failure of its own"},
        {{.wr_id = 3, .status = IBV_WC_LOC_LEN_ERR}, false, -EIO, "failure of its own"},
        {{.wr_id = 2, .status = IBV_WC_LOC_LEN_ERR}, false, -EPROTO, "this end broke"},
        {{.wr_id = 3, .status = IBV_WC_REM_ACCESS_ERR}, false, -EPROTO, "this end broke"},
    };

    (void)state;
    start_groups(NULL);
    for (size_t i = 0; i < ar_countof(cases); i++) {
        const struct pair pair = connect_pair(NULL, NULL);

        spy.edit_port = cases[i].port_is_down ? take_port_down : NULL;
        ar_channel_on_failure(pair.served, &cases[i].completion);
        spy.edit_port = NULL;
        assert_gives(await_end(pair.served), cases[i].status);
        assert_gives(await_end(pair.client), -ECONNRESET);
        assert_message(cases[i].told);
        anyrdma_channel_close(pair.served, 0);
    }
    stop_groups();
}

static void expect_invalid(const struct anyrdma_channel_options *options, const char *text)
{
    struct anyrdma_channel *none;

    assert_gives(anyrdma_channel_connect(port, LOOPBACK, server_service.text, options, &none),
                 -EINVAL);
    assert_message(text);

    struct anyrdma_channel *client = start_client(NULL);

    assert_gives(anyrdma_channel_accept(next_request(), options, &none), -EINVAL);
    assert_message(text);
    assert_gives(await_status(client), -ECONNREFUSED);
    assert_int_equal(group_stats(server).channels, 0);
}

static void options_are_obeyed_or_refused(void **state)
{
    static const char too_long[ANYRDMA_CHANNEL_MAX_PRIVATE_DATA + 1];
    struct anyrdma_channel *channel;

    (void)state;
    assert_gives(anyrdma_group_create(port, OPTIONS(group, .flags = 2), &server), -EOPNOTSUPP);
    assert_gives(
        anyrdma_group_create(port, OPTIONS(group, .receive_buffers = 8, .max_buffers = 8), &server),
        -EINVAL);
    start_groups(OPTIONS(group, .buffer_size = 1000, .timeout_ms = 60000));
    expect_invalid(OPTIONS(channel, .group = server, .buffer_size = 1001), "buffer_size");
    expect_invalid(OPTIONS(channel, .group = server, .timeout_ms = 5), "timeout_ms");
    expect_invalid(OPTIONS(channel, .group = server, .max_cached_bytes = 5), "max_cached_bytes");
    expect_invalid(OPTIONS(channel, .group = server, .flags = ANYRDMA_CHANNEL_NO_LOCK), "NO_LOCK");
    expect_invalid(OPTIONS(channel, .group = server, .connection = WITH_DATA(too_long)), "private");
    expect_invalid(
        OPTIONS(channel, .group = server, .connection = OPTIONS(connection, .service_level = 16)),
        "service_level");

    const struct pair pair = connect_pair(
        NULL, OPTIONS(channel, .buffer_size = 500, .timeout_ms = 60000, .buffers = 10));
    uint64_t sent = 0;

    assert_int_equal(channel_stats(pair.client).eager_limit, 500);
    assert_gives(anyrdma_channel_send(pair.client, "", (16 << 20) + 1, 0), -EMSGSIZE);
    while (!channel_stats(pair.client).backlogged_messages)
        assert_ok(send_pattern(pair.client, 0, sent++));
    assert_int_equal(sent, 4 + 1);

    /* A group's request may also become a channel that shares nothing. */
    start_client(NULL);
    assert_ok(anyrdma_channel_accept(next_request(), NULL, &channel));
    assert_gives(anyrdma_channel_watch(channel, READABLE), -EINVAL);
    assert_int_equal(group_stats(server).channels, 1);
    anyrdma_channel_close(channel, 0);
    stop_groups();
}

static void requests_that_nobody_takes_are_dropped(void **state)
{
    struct anyrdma_channel *channels[3];

    (void)state;
    start_groups(OPTIONS(group, .timeout_ms = 20));
    for (size_t i = 0; i < ar_countof(channels); i++)
        channels[i] = start_client(NULL);
    for (size_t i = 0; i < ar_countof(channels); i++)
        assert_gives(await_status(channels[i]) < 0, true);
    expect_no_event();
    stop_groups();
}

static void pieces_are_gathered(void **state)
{
    static uint8_t bytes[2][100000];
    static struct iovec pieces[1000];

    (void)state;
    start_groups(NULL);

    const struct pair pair = connect_pair(NULL, NULL);

    assert_ok(anyrdma_channel_sendv(pair.client, NULL, 0, 0));
    expect_pattern(pair.served, 0, 0);
    /* Enough of each size that some have to wait in the backlog. */
    for (size_t length = 10; length <= sizeof(*bytes); length *= 10) {
        ar_pattern_fill(bytes[0], length, length);
        ar_pattern_fill(bytes[1], length, length);
        for (size_t i = 0, count = ar_countof(pieces); i < count; i++)
            pieces[i] = (struct iovec){bytes[i % 2] + length * i / count,
                                       length * (i + 1) / count - length * i / count};
        for (int i = 0; i < 20; i++)
            assert_ok(anyrdma_channel_sendv(pair.client, pieces, ar_countof(pieces), 0));
        for (int i = 0; i < 20; i++)
            expect_pattern(pair.served, length, length);
        assert_gives(await_events(pair.client, FLUSHED), FLUSHED);
    }
    assert_gives(
        anyrdma_channel_sendv(pair.client, (struct iovec[]){{bytes, SIZE_MAX}, {bytes, 2}}, 2, 0),
        -EMSGSIZE);
    stop_groups();
}

static int receive_into(struct anyrdma_channel *channel, const struct ibv_mr *mr, size_t capacity,
                        size_t *length)
{
    int status;

    while ((status = anyrdma_channel_receive_into(channel, mr->addr, capacity, mr->lkey, length,
                                                  0)) == -EAGAIN)
        drive_groups();
    return status;
}

static void receive_every_size_into(const struct ibv_mr *mr, uint32_t flags)
{
    const struct pair pair = connect_pair(NULL, OPTIONS(channel, .flags = flags));
    const uint64_t registered = group_stats(server).registered_bytes;
    size_t length;

    for (size_t i = 0; i < ar_countof(sizes); i++)
        assert_ok(send_pattern(pair.client, sizes[i], i));
    for (size_t i = 0; i < ar_countof(sizes); i++) {
        assert_gives(await_events(pair.served, READABLE), READABLE);
        if (sizes[i]) {
            assert_gives(receive_into(pair.served, mr, sizes[i] - 1, &length), -EMSGSIZE);
            assert_int_equal(length, sizes[i]);
        }
        assert_ok(receive_into(pair.served, mr, sizes[i], &length));
        assert_int_equal(length, sizes[i]);
        assert_int_equal(ar_pattern_check(mr->addr, length, i), length);
    }
    if (flags) {
        assert_int_equal(channel_stats(pair.served).direct_messages, 3);
        assert_true(group_stats(server).registered_bytes < registered + LARGEST_MESSAGE);
    }
    exchange_patterns(pair, 50000, 0); /* a plain receive asks too */
}

static void large_messages_land_in_the_callers_memory(void **state)
{
    uint8_t *memory = malloc(LARGEST_MESSAGE);
    struct ibv_mr *mr =
        ibv_reg_mr(anyrdma_port_pd(port), memory, LARGEST_MESSAGE, IBV_ACCESS_LOCAL_WRITE);

    (void)state;
    assert_non_null(mr);
    for (int round = 0; round < 2; round++) {
        start_groups(NULL);
        receive_every_size_into(mr, ANYRDMA_CHANNEL_FETCH_ON_DEMAND);
        receive_every_size_into(mr, 0);
        stop_groups();
        hide_windows();
    }
    assert_ok(ibv_dereg_mr(mr));
    free(memory);
}

int run_channel_group_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(messages_of_every_size),
        TEST(a_device_with_no_srq_and_no_windows_serves),
        TEST(small_limits_of_the_device_are_kept),
        TEST(ready_channels_take_turns),
        TEST(watched_events_are_reported_while_they_hold),
        TEST(the_descriptor_wakes_for_messages_and_sockets),
        TEST(private_data_goes_both_ways),
        TEST(errors_blame_the_right_end),
        TEST(failed_requests_blame_the_right_end),
        TEST(options_are_obeyed_or_refused),
        TEST(requests_that_nobody_takes_are_dropped),
        TEST(pieces_are_gathered),
        TEST(large_messages_land_in_the_callers_memory),
    };

    return cmocka_run_group_tests_name("group", tests, NULL, NULL);
}
