/* The channel, with both ends in one thread unless a peer has to die. */
#include <endian.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kit/channel/flow.h"
#include "perf/pattern.h"
#include "support.h"

#define READABLE ANYRDMA_CHANNEL_READABLE
#define WRITABLE ANYRDMA_CHANNEL_WRITABLE
#define FLUSHED ANYRDMA_CHANNEL_FLUSHED
#define SMALLEST \
    .buffers = ANYRDMA_CHANNEL_MIN_BUFFERS, .buffer_size = ANYRDMA_CHANNEL_MIN_BUFFER_SIZE

static struct anyrdma_channel *near;
static struct anyrdma_channel *far;
static uint8_t scratch[(3 << 20) + 1];

/* Lets both ends work until one of `events` holds at `channel`, or it fails. */
static int await_event(struct anyrdma_channel *channel, uint32_t events)
{
    struct anyrdma_channel *other = channel == near ? far : near;
    int ready;

    while ((ready = anyrdma_channel_wait(channel, events, 0)) == -EAGAIN) {
        if (other)
            anyrdma_channel_wait(other, READABLE, 0);
        check_patience();
    }
    return ready;
}

static void connect_ends(struct anyrdma_channel_options *near_options,
                         const struct anyrdma_channel_options *far_options)
{
    const struct listener listener = listen_on(LOOPBACK, NULL);
    struct anyrdma_connection *request;

    near_options->flags |= ANYRDMA_CHANNEL_ASYNC_CONNECT;
    assert_ok(anyrdma_channel_connect(port, LOOPBACK, listener.service.text, near_options, &near));
    while (anyrdma_scm_next_request(listener.scm, 0, &request)) {
        assert_gives(anyrdma_channel_send(near, "", 0, 0), -EAGAIN);
        check_patience();
    }
    assert_ok(anyrdma_channel_accept(request, far_options, &far));
    anyrdma_scm_destroy(listener.scm);
    assert_gives(await_event(far, FLUSHED), FLUSHED);
}

static void close_end(struct anyrdma_channel **channel, int timeout_ms, int status)
{
    assert_gives(anyrdma_channel_close(*channel, timeout_ms), status);
    *channel = NULL;
}

static void close_ends(void)
{
    assert_gives(await_event(near, FLUSHED), FLUSHED);
    assert_gives(await_event(far, FLUSHED), FLUSHED);
    close_end(&near, 0, 0);
    close_end(&far, 0, 0);
}

static int try_send(struct anyrdma_channel *channel, size_t length, uint64_t key, int timeout_ms)
{
    ar_pattern_fill(scratch, length, key);

    const int status = anyrdma_channel_send(channel, scratch, length, timeout_ms);

    memset(scratch, 0, length); /* it is ours again */
    return status;
}

static const void *expect_message(struct anyrdma_channel *channel, size_t wanted, uint64_t key)
{
    const void *data;
    size_t length;

    assert_gives(await_event(channel, READABLE), READABLE);
    assert_ok(anyrdma_channel_receive(channel, &data, &length, 0));
    assert_int_equal(length, wanted);
    assert_int_equal(ar_pattern_check(data, length, key), length);
    return data;
}

static int receive_status(struct anyrdma_channel *channel, int timeout_ms)
{
    return anyrdma_channel_receive(channel, &(const void *){NULL}, &(size_t){0}, timeout_ms);
}

static struct anyrdma_channel_stats stats_of(const struct anyrdma_channel *channel)
{
    struct anyrdma_channel_stats stats;

    anyrdma_channel_get_stats(channel, &stats, sizeof(stats));
    return stats;
}

static void sizes_at_every_border(void **state)
{
    static const size_t sizes[] = {
        0,    1,     127,   128,           129,     999,           1000,
        1001, 16384, 16385, (1 << 20) - 1, 1 << 20, (1 << 20) + 1, sizeof(scratch)};
    uint64_t bytes = 0;

    (void)state;
    connect_ends(OPTIONS(channel, .buffer_size = 1000), NULL);
    for (size_t i = 0; i < ar_countof(sizes); i++) {
        assert_ok(try_send(near, sizes[i], i, 0));
        assert_ok(try_send(far, sizes[i], ~i, 0));
        expect_message(far, sizes[i], i);
        expect_message(near, sizes[i], ~i);
        bytes += sizes[i];
    }
    assert_gives(receive_status(near, 2), -EAGAIN);

    const struct anyrdma_channel_stats stats = stats_of(far);

    assert_true(stats.sent_messages == ar_countof(sizes) && stats.sent_bytes == bytes);
    assert_true(stats.received_messages == ar_countof(sizes) && stats.received_bytes == bytes);
    assert_int_equal(stats.eager_limit, 1000);
    assert_int_equal(stats.rendezvous_messages, 7);
    close_ends();
}

static void large_messages_are_fetched_in_turn(void **state)
{
    (void)state;
    connect_ends(OPTIONS(channel, .max_backlog_bytes = 4 * sizeof(scratch)), NULL);
    for (uint64_t i = 0; i < 3; i++)
        assert_ok(try_send(near, sizeof(scratch), i, 0));
    spy.registrations = 0;
    assert_gives(await_event(far, READABLE), READABLE);
    assert_int_equal(spy.registrations, 1); /* a peer cannot make it take memory for all at once */
    for (uint64_t i = 0; i < 3; i++)
        expect_message(far, sizeof(scratch), i);
    close_ends();
}

static void credits_ride_on_replies_and_memory_is_reused(void **state)
{
    (void)state;
    connect_ends(OPTIONS(channel), NULL);
    for (uint64_t i = 0; i < 500; i++) {
        assert_ok(try_send(near, 8, i, 0));
        expect_message(far, 8, i);
        assert_ok(try_send(far, 300, i, 0));
        expect_message(near, 300, i);
    }
    assert_int_equal(stats_of(near).credit_updates + stats_of(far).credit_updates, 0);

    spy.registrations = 0;
    for (uint64_t i = 0; i < 50; i++) {
        assert_ok(try_send(near, 20000 + i, i, 0));
        expect_message(far, 20000 + i, i);
        assert_gives(await_event(near, FLUSHED), FLUSHED);
    }
    assert_in_range(spy.registrations, 2, 3);
    close_ends();
}

static void the_backlog_is_bounded_and_keeps_order(void **state)
{
    uint64_t sent = 0;

    (void)state;
    connect_ends(OPTIONS(channel, .max_backlog_bytes = 1000), OPTIONS(channel, SMALLEST));
    while (try_send(near, 50, sent, 0) == 0)
        sent++;
    assert_int_equal(sent, 2 + 20);
    assert_int_equal(stats_of(near).backlogged_messages, 20);
    assert_gives(try_send(near, 50, sent, 5), -EAGAIN);
    assert_gives(anyrdma_channel_flush(near, 5), -EAGAIN);
    for (uint64_t i = 0; i < sent; i++)
        expect_message(far, 50, i);
    assert_true(stats_of(far).credit_updates > 0);
    assert_gives(await_event(near, FLUSHED), FLUSHED);
    close_ends();
}

static void a_waiting_sender_sets_messages_aside(void **state)
{
    int status;

    (void)state;
    connect_ends(OPTIONS(channel, SMALLEST, .max_unread_bytes = 5000), OPTIONS(channel, SMALLEST));
    for (uint64_t i = 0; i < 20; i++)
        assert_ok(try_send(far, i % 2 ? 1000 : 10, i, 0));
    for (uint64_t i = 0; i < 5; i++)
        assert_ok(try_send(near, 10, i, 0));

    const void *held = expect_message(near, 10, 0);

    while ((status = anyrdma_channel_flush(near, 1)) == -EAGAIN) {
        anyrdma_channel_wait(far, READABLE, 0);
        check_patience();
    }
    assert_gives(status, -ENOBUFS);
    assert_message("wait to be received");
    assert_int_equal(ar_pattern_check(held, 10, 0), 10);
    for (uint64_t i = 1; i < 20; i++)
        expect_message(near, i % 2 ? 1000 : 10, i);
    for (uint64_t i = 0; i < 5; i++)
        expect_message(far, 10, i);
    close_ends();
}

static void limits_are_refused_without_harm(void **state)
{
    struct anyrdma_channel *none;

    (void)state;
    assert_gives(anyrdma_channel_connect(port, NULL, NULL, OPTIONS(channel, .buffers = 5), &none),
                 -EINVAL);
    assert_message("buffers is 5");
    assert_gives(
        anyrdma_channel_connect(port, NULL, NULL, OPTIONS(channel, .buffer_size = 63), &none),
        -EINVAL);
    assert_message("buffer_size is 63");
    connect_ends(OPTIONS(channel, .buffers = ANYRDMA_CHANNEL_MAX_BUFFERS, .buffer_size = 256),
                 OPTIONS(channel, .max_message_size = 100));
    assert_gives(try_send(near, 101, 0, 0), -EMSGSIZE);
    assert_message("at most 100");
    assert_gives(anyrdma_channel_send(near, scratch, SIZE_MAX, 0), -EMSGSIZE);
    assert_gives(anyrdma_channel_send_registered(near, scratch, 0, 0, 0), -EINVAL);
    assert_gives(anyrdma_channel_wait(near, 0, 0), -EINVAL);
    assert_gives(anyrdma_channel_arm(near, 8), -EOPNOTSUPP);
    assert_ok(try_send(near, 100, 0, 0));
    expect_message(far, 100, 0);
    close_ends();
}

static void a_lack_of_memory_loses_nothing(void **state)
{
    (void)state;
    connect_ends(OPTIONS(channel), NULL);
    spy.unsupported = "ibv_reg_mr";
    assert_gives(try_send(near, 50000, 0, 0), -ENOMEM);
    spy.unsupported = NULL;
    assert_ok(try_send(near, 50000, 1, 0));
    spy.unsupported = "ibv_reg_mr";
    assert_gives(receive_status(far, PATIENCE_MS), -ENOMEM);
    assert_message("cannot register");
    spy.unsupported = NULL;
    expect_message(far, 50000, 1);
    close_ends();
}

static void registered_memory_is_lent(void **state)
{
    struct ibv_mr *mr = ibv_reg_mr(anyrdma_port_pd(port), scratch, 60000, IBV_ACCESS_REMOTE_READ);

    (void)state;
    connect_ends(OPTIONS(channel), NULL);
    ar_pattern_fill(scratch, 60000, 4);
    spy.registrations = 0;
    assert_ok(anyrdma_channel_send_registered(near, scratch, 60000, mr->rkey, 0));
    assert_ok(anyrdma_channel_send_registered(near, scratch, 1, mr->rkey, 0));
    assert_int_equal(spy.registrations, 0);
    assert_int_equal(anyrdma_channel_loans(near), 2);
    expect_message(far, 60000, 4);
    expect_message(far, 1, 4);
    assert_gives(await_event(near, FLUSHED), FLUSHED);
    assert_int_equal(anyrdma_channel_loans(near), 0);

    /* One byte more than is registered. */
    assert_ok(anyrdma_channel_send_registered(near, scratch, 60001, mr->rkey, 0));
    assert_true(await_event(far, READABLE) < 0);
    assert_gives(await_event(near, FLUSHED), -ECONNRESET);
    assert_int_equal(anyrdma_channel_loans(near), 0);
    close_end(&near, 0, -ECONNRESET);
    close_end(&far, 0, 0);
    assert_ok(ibv_dereg_mr(mr));
}

static void messages_outlive_a_close(void **state)
{
    (void)state;
    connect_ends(OPTIONS(channel), NULL);
    assert_ok(try_send(near, 30000, 0, 0));
    assert_ok(try_send(near, 5, 1, 0));
    assert_gives(await_event(near, FLUSHED), FLUSHED);
    close_end(&near, 0, 0);
    while (anyrdma_channel_wait(far, WRITABLE, 0) == WRITABLE)
        check_patience();
    expect_message(far, 30000, 0);
    expect_message(far, 5, 1);
    assert_gives(receive_status(far, PATIENCE_MS), -EPIPE);
    assert_message("closed");
    assert_gives(try_send(far, 1, 0, 0), -EPIPE);
    close_end(&far, 0, 0);
}

static void close_says_whether_all_arrived(void **state)
{
    (void)state;
    /* The receiver leaves before the sender has heard that its message arrived. */
    connect_ends(OPTIONS(channel), NULL);
    assert_ok(try_send(near, 5, 0, 0));
    expect_message(far, 5, 0);
    close_end(&far, 0, 0);
    close_end(&near, PATIENCE_MS, 0);

    /* It leaves without fetching a message. */
    connect_ends(OPTIONS(channel), NULL);
    assert_ok(try_send(near, 30000, 0, 0));
    close_end(&far, 0, 0);
    close_end(&near, PATIENCE_MS, -EPIPE);

    /* The sender leaves too early, which must not look like the end of its messages. */
    connect_ends(OPTIONS(channel), OPTIONS(channel, SMALLEST));
    for (uint64_t i = 0; i < 3; i++)
        assert_ok(try_send(near, 5, i, 0));
    close_end(&near, 5, -EAGAIN);

    int status;

    while ((status = receive_status(far, PATIENCE_MS)) == 0)
        continue;
    assert_gives(status, -ECONNRESET);
    assert_true(stats_of(far).received_messages < 3);
    close_end(&far, 0, 0);
}

static void connect_and_stay(const char *service)
{
    assert_ok(anyrdma_channel_connect(port, LOOPBACK, service, NULL, &far));
    assert_ok(try_send(far, 9, 0, PATIENCE_MS));
    receive_status(far, ANYRDMA_FOREVER);
    pause();
}

/* Each way to wait, with and without a message under way. */
static void reports_a_killed_peer(void **state)
{
    (void)state;
    for (int way = 0; way < 8; way++) {
        const struct listener listener = listen_on(LOOPBACK, NULL);
        const pid_t peer = start_peer(connect_and_stay, listener.service.text);
        struct anyrdma_connection *request;
        int status;

        assert_ok(anyrdma_scm_next_request(listener.scm, PATIENCE_MS, &request));
        assert_ok(anyrdma_channel_accept(
            request, OPTIONS(channel, .spin_ns = way / 2 == 1 ? UINT64_MAX : 0), &near));
        anyrdma_scm_destroy(listener.scm);
        expect_message(near, 9, 0);
        kill(peer, SIGSTOP);
        waitpid(peer, NULL, WUNTRACED);
        if (way % 2)
            assert_ok(try_send(near, 50000, 0, 0));
        kill(peer, SIGKILL);
        waitpid(peer, NULL, 0);
        if (way / 2 == 3) {
            while ((status = anyrdma_channel_arm(near, READABLE)) == 0)
                assert_true(is_readable(anyrdma_channel_fd(near), PATIENCE_MS));
        } else {
            status = way / 2 == 2 ? await_event(near, READABLE) : receive_status(near, PATIENCE_MS);
        }
        assert_gives(status, -ECONNRESET);
        assert_gives(try_send(near, 1, 0, 0), -ECONNRESET);
        assert_message("went away");
        close_end(&near, PATIENCE_MS, way % 2 ? -ECONNRESET : 0);
    }
}

static void the_descriptor_wakes_only_for_work(void **state)
{
    (void)state;
    connect_ends(OPTIONS(channel), NULL);
    for (uint64_t i = 0; i < 20; i++) {
        const size_t size = i % 2 ? 40000 : 4;
        int ready;

        do
            assert_gives(anyrdma_channel_arm(far, READABLE), 0);
        while (is_readable(anyrdma_channel_fd(far), 2));
        assert_ok(try_send(near, size, i, 0));
        do {
            /* The pieces of a pushed message go only inside the sender's calls. */
            while (stats_of(near).pushed_messages && !is_readable(anyrdma_channel_fd(far), 0)) {
                anyrdma_channel_wait(near, READABLE, 0);
                check_patience();
            }
            assert_true(is_readable(anyrdma_channel_fd(far), PATIENCE_MS));
        } while ((ready = anyrdma_channel_arm(far, READABLE)) == 0);
        assert_gives(ready, READABLE);
        assert_gives(anyrdma_channel_arm(far, READABLE | WRITABLE), READABLE | WRITABLE);
        expect_message(far, size, i);
    }
    close_ends();
}

static void thread_domains_are_used_where_they_exist(void **state)
{
    static const char *const lacking[] = {NULL, "ibv_alloc_td", "ibv_alloc_parent_domain",
                                          "ibv_create_cq_ex"};
    struct ibv_td *td = ibv_alloc_td(anyrdma_port_context(port), &(struct ibv_td_init_attr){0});

    (void)state;
    for (size_t i = 0; i < ar_countof(lacking); i++) {
        const struct anyrdma_channel_options *options =
            OPTIONS(channel, .flags = ANYRDMA_CHANNEL_NO_LOCK);
        const bool granted = td && !lacking[i];

        spy.unsupported = lacking[i];
        spy.outside_thread_domain = 0;
        connect_ends(OPTIONS(channel, .flags = options->flags), options);
        assert_int_equal(stats_of(near).lock_free, granted);
        assert_int_equal(spy.outside_thread_domain == 0, granted);
        spy.locks = 0;
        for (size_t size = 1; size < 100000; size *= 10) {
            assert_ok(try_send(near, size, i, 0));
            expect_message(far, size, i);
        }
        assert_int_equal(spy.locks, 0);
        close_ends();
    }
    if (td)
        ibv_dealloc_td(td);
}

static long locks_in_device(void)
{
    char path[2 * IBV_SYSFS_PATH_MAX];
    char text[32] = "";

    snprintf(path, sizeof(path), "%s/ports/1/hw_counters/locked_entries",
             anyrdma_port_context(port)->device->ibdev_path);

    FILE *file = fopen(path, "r");

    assert_non_null(file);
    assert_non_null(fgets(text, sizeof(text), file));
    fclose(file);
    return strtol(text, NULL, 10);
}

/* How often the other threads have left a CPU, or -1 unless all of them are asleep. */
static long switches_of_other_threads(void)
{
    char own[64];
    glob_t threads;
    long switches = 0;
    bool asleep = true;

    snprintf(own, sizeof(own), "/proc/self/task/%d/status", gettid());
    assert_ok(glob("/proc/self/task/*/status", 0, NULL, &threads));
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        if (strcmp(threads.gl_pathv[i], own) == 0)
            continue;

        FILE *file = fopen(threads.gl_pathv[i], "r");

        assert_non_null(file);
        for (char line[256]; fgets(line, sizeof(line), file);) {
            if (strstr(line, "State:"))
                asleep &= strstr(line, "(sleeping)") != NULL;
            else if (strstr(line, "ctxt_switches:"))
                switches += strtol(strchr(line, ':') + 1, NULL, 10);
        }
        fclose(file);
    }
    globfree(&threads);
    return asleep ? switches : -1;
}

static void exchange(uint64_t number)
{
    assert_ok(try_send(near, 8, number, 0));
    expect_message(far, 8, number);
    assert_ok(try_send(far, 500, number, 0));
    expect_message(near, 500, number);
}

/*
 * On a new pair of channels, since the device stops locking for any thread that it gets used to.
 * Returns -1 if the device's own thread ran meanwhile: whoever follows it into a queue must lock.
 */
static long try_ten_exchanges(uint32_t flags)
{
    connect_ends(OPTIONS(channel, .flags = flags), OPTIONS(channel, .flags = flags));
    exchange(0); /* sets the link up */

    /* The device's own thread serves queues until it has seen the program poll them in vain. */
    for (int i = 0; i < 32; i++) {
        assert_gives(receive_status(near, 0), -EAGAIN);
        assert_gives(receive_status(far, 0), -EAGAIN);
    }

    const long switches = switches_of_other_threads();

    exchange(1);

    const long before = locks_in_device();

    for (uint64_t i = 2; i < 12; i++)
        exchange(i);

    const long locks = locks_in_device() - before;
    const bool undisturbed = switches >= 0 && switches == switches_of_other_threads();

    close_ends();
    return undisturbed ? locks : -1;
}

static long locks_for_ten_exchanges(uint32_t flags)
{
    long locks;

    while ((locks = try_ten_exchanges(flags)) < 0)
        check_patience();
    return locks;
}

static void the_device_takes_no_lock_under_a_thread_domain(void **state)
{
    (void)state;
    /* Only anyrdma counts its locks. */
    if (!strstr(ibv_get_device_name(anyrdma_port_context(port)->device), "anyrdma"))
        skip();
    for (int i = 0; i < 10; i++) {
        assert_gives(locks_for_ten_exchanges(ANYRDMA_CHANNEL_NO_LOCK), 0);
        assert_true(locks_for_ten_exchanges(0) > 0);
    }
}

/* A bare QP that greets with `hello`. Returns the status of accepting it as the channel `near`. */
static int accept_bare_qp(struct anyrdma_scm *scm, const char *service, struct ibv_qp *qp,
                          const struct ar_flow_hello *hello, struct anyrdma_connection **connection)
{
    uint8_t bytes[AR_FLOW_HELLO_SIZE];
    struct anyrdma_connection *request;

    ar_flow_encode_hello(hello, bytes);
    assert_ok(anyrdma_scm_connect(
        scm, LOOPBACK, service, qp,
        OPTIONS(connection, .private_data = bytes, .private_length = sizeof(bytes)), connection));
    assert_ok(anyrdma_scm_next_request(scm, PATIENCE_MS, &request));
    return anyrdma_channel_accept(request, OPTIONS(channel, SMALLEST, .max_message_size = 24),
                                  &near);
}

static void a_garbled_peer_ends_the_channel(void **state)
{
    static const struct {
        uint32_t header;
        uint32_t length;
        uint64_t offered;
        int repeats;
        const char *text;
    } cases[] = {
        {0, 0, 0, 1, "unknown kind"},
        {1U << 30, 25, 0, 1, "too large"},
        {1U << 30, 0, 0, 3, "without a credit"},
        {1U << 30 | 1, 0, 0, 1, "never had"},
        {1U << 30 | 1 << 14, 0, 0, 1, "never had"},
        {3U << 30 | 1 << 28, 0, 0, 1, "never had"},
        {2U << 30, 19, 1, 1, "cut short"},
        {2U << 30, 20, 0, 1, "impossible"},
        {2U << 30, 20, 25, 1, "impossible"},
    };
    const struct listener listener = listen_on(LOOPBACK, NULL);

    (void)state;
    for (size_t i = 0; i <= ar_countof(cases); i++) {
        struct ibv_qp *qp = create_qp(IBV_QPT_RC);
        const struct ar_flow_hello hello = {i < ar_countof(cases) ? 2 : 1, 64, 64, 0};
        struct anyrdma_connection *connection;
        const int status =
            accept_bare_qp(listener.scm, listener.service.text, qp, &hello, &connection);

        assert_gives(status, i < ar_countof(cases) ? 0 : -EPROTO);
        assert_gives(anyrdma_connection_wait(connection), status ? -ECONNREFUSED : 0);
        for (int repeat = 0; !status && repeat < cases[i].repeats; repeat++) {
            struct ibv_send_wr request = {
                .sg_list = &(struct ibv_sge){(uintptr_t)scratch, cases[i].length, 0},
                .num_sge = cases[i].length != 0,
                .opcode = cases[i].header ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
                .send_flags = IBV_SEND_INLINE,
                .imm_data = htobe32(cases[i].header),
            };

            ar_flow_encode_offer(&(struct ar_flow_offer){.length = cases[i].offered}, scratch);
            assert_ok(ibv_post_send(qp, &request, &(struct ibv_send_wr *){NULL}));
        }
        if (!status) {
            while (anyrdma_channel_wait(near, WRITABLE, 0) == WRITABLE)
                check_patience();
            assert_gives(try_send(near, 0, 0, 0), -EPROTO);
            assert_message(cases[i].text);
        }
        close_end(&near, 0, 0);
        anyrdma_connection_destroy(connection);
        destroy_qp(qp);
    }
    anyrdma_scm_destroy(listener.scm);
}

int run_channel_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(sizes_at_every_border),
        TEST(large_messages_are_fetched_in_turn),
        TEST(credits_ride_on_replies_and_memory_is_reused),
        TEST(the_backlog_is_bounded_and_keeps_order),
        TEST(a_waiting_sender_sets_messages_aside),
        TEST(limits_are_refused_without_harm),
        TEST(a_lack_of_memory_loses_nothing),
        TEST(registered_memory_is_lent),
        TEST(messages_outlive_a_close),
        TEST(close_says_whether_all_arrived),
        TEST(reports_a_killed_peer),
        TEST(the_descriptor_wakes_only_for_work),
        TEST(thread_domains_are_used_where_they_exist),
        TEST(the_device_takes_no_lock_under_a_thread_domain),
        TEST(a_garbled_peer_ends_the_channel),
    };

    return cmocka_run_group_tests_name("channel", tests, NULL, NULL);
}
