/*
 * Two channels flood each other. The spy has turned RNR retries off, so a single message that finds
 * no receive fails the test.
 */
#include <pthread.h>
#include <stdlib.h>

#include "groups.h"
#include "perf/pattern.h"

#define MIB (UINT32_C(1) << 20)

enum manner {
    SEND_ALL_FIRST,
    EVENT_LOOP,
    POLLING,
};

struct flood {
    enum manner manner;
    uint64_t messages;
    uint32_t largest_bits; /* of the random sizes */
    size_t giant;          /* the size of one message in the middle */
    struct anyrdma_channel_options options;
};

struct side {
    struct anyrdma_channel *channel;
    uint64_t name; /* 0 or 1 */
    uint64_t sent;
    uint64_t received;
    uint8_t *next; /* the message to send, already filled */
};

static struct flood flood;

static size_t size_of(uint64_t sender, uint64_t number)
{
    uint64_t seed = 2 * number + sender;

    next_random(&seed);
    if (number == flood.messages / 2)
        return flood.giant;

    /* Most are small, so that there are many of them for each large one. */
    const uint64_t bits = next_random(&seed) % (number % 16 ? 9 : flood.largest_bits + 1);

    return next_random(&seed) % (UINT64_C(1) << bits);
}

static void fill_next(struct side *side)
{
    ar_pattern_fill(side->next, size_of(side->name, side->sent), 2 * side->sent + side->name);
}

static int send_next(struct side *side, int timeout_ms)
{
    const int status = anyrdma_channel_send(side->channel, side->next,
                                            size_of(side->name, side->sent), timeout_ms);

    if (status == 0) {
        side->sent++;
        fill_next(side);
    }
    return status;
}

static int receive_next(struct side *side, int timeout_ms)
{
    const void *data;
    size_t length;
    const int status = anyrdma_channel_receive(side->channel, &data, &length, timeout_ms);

    if (status)
        return status;
    assert_int_equal(length, size_of(!side->name, side->received));
    assert_int_equal(ar_pattern_check(data, length, 2 * side->received + !side->name), length);
    side->received++;
    return 0;
}

/* The pattern that deadlocks two sockets. */
static void send_all_first(struct side *side)
{
    while (side->sent < flood.messages) {
        const int status = send_next(side, PATIENCE_MS);

        assert_ok(status == -ENOBUFS ? receive_next(side, 0) : status);
    }
    if (!flood.options.max_unread_bytes)
        assert_ok(anyrdma_channel_flush(side->channel, PATIENCE_MS));
    while (side->received < flood.messages)
        assert_ok(receive_next(side, PATIENCE_MS));
}

static void follow_events(struct side *side)
{
    for (;;) {
        const uint32_t events = (side->sent < flood.messages ? ANYRDMA_CHANNEL_WRITABLE : 0) |
                                (side->received < flood.messages ? ANYRDMA_CHANNEL_READABLE : 0);

        if (!events)
            return;

        const int ready = anyrdma_channel_arm(side->channel, events);

        assert_ok(ready < 0 ? ready : 0);
        if (!ready)
            assert_true(is_readable(anyrdma_channel_fd(side->channel), PATIENCE_MS));
        if (ready & ANYRDMA_CHANNEL_WRITABLE)
            assert_ok(send_next(side, 0));
        if (ready & ANYRDMA_CHANNEL_READABLE)
            assert_ok(receive_next(side, 0));
    }
}

static void keep_polling(struct side *side)
{
    while (side->sent < flood.messages || side->received < flood.messages) {
        const int sent = side->sent < flood.messages ? send_next(side, 0) : -EAGAIN;
        const int received = side->received < flood.messages ? receive_next(side, 0) : -EAGAIN;

        assert_ok(sent == -EAGAIN ? 0 : sent);
        assert_ok(received == -EAGAIN ? 0 : received);
        if (sent && received)
            check_patience();
    }
}

static void take_part(struct anyrdma_channel *channel, uint64_t name)
{
    static void (*const manners[])(struct side *) = {send_all_first, follow_events, keep_polling};
    struct side side = {.channel = channel, .name = name, .next = malloc(flood.giant)};

    fill_next(&side);
    manners[flood.manner](&side);
    assert_ok(anyrdma_channel_close(channel, PATIENCE_MS));
    free(side.next);
}

static void be_client(const char *service)
{
    struct anyrdma_channel *channel;

    assert_ok(anyrdma_channel_connect(port, LOOPBACK, service, &flood.options, &channel));
    take_part(channel, 0);
}

static void be_server(struct anyrdma_scm *scm)
{
    struct anyrdma_connection *request;
    struct anyrdma_channel *channel;

    assert_ok(anyrdma_scm_next_request(scm, PATIENCE_MS, &request));
    assert_ok(anyrdma_channel_accept(request, &flood.options, &channel));
    anyrdma_scm_destroy(scm);
    take_part(channel, 1);
}

static void between_processes(struct flood wanted)
{
    const struct listener listener = listen_on(LOOPBACK, NULL);

    flood = wanted;
    /* Megabytes that are pushed in pieces of 64 bytes would take an emulated CPU hours. */
    if (!has_windows() && flood.giant >= MIB)
        flood.options.buffer_size = 16384;

    const pid_t peer = start_peer(be_client, listener.service.text);

    be_server(listener.scm);
    await_peer(peer);
}

static struct anyrdma_channel_options smallest_pool(uint64_t max_unread_bytes)
{
    return *OPTIONS(channel, .buffers = ANYRDMA_CHANNEL_MIN_BUFFERS,
                    .buffer_size = ANYRDMA_CHANNEL_MIN_BUFFER_SIZE,
                    .max_unread_bytes = max_unread_bytes);
}

static void up_to_64_mib_before_either_receives(void **state)
{
    (void)state;
    between_processes((struct flood){SEND_ALL_FIRST, 1500, 23, 64 * MIB, smallest_pool(0)});
}

static void with_no_room_to_set_aside(void **state)
{
    (void)state;
    between_processes((struct flood){SEND_ALL_FIRST, 2000, 16, MIB, smallest_pool(1)});
}

static void in_event_loops(void **state)
{
    (void)state;
    between_processes((struct flood){EVENT_LOOP, 1500, 18, 5 * MIB, smallest_pool(0)});
}

static void by_polling(void **state)
{
    (void)state;
    between_processes((struct flood){POLLING, 10000, 16, 5 * MIB, *OPTIONS(channel)});
}

static void in_pieces_for_want_of_windows(void **state)
{
    (void)state;
    /* Only the server's, so that each way is used in one direction. */
    spy.unsupported = "ibv_alloc_mw";
    between_processes((struct flood){SEND_ALL_FIRST, 1000, 14, 100000, smallest_pool(0)});
    between_processes((struct flood){SEND_ALL_FIRST, 1000, 14, 100000, smallest_pool(1)});
    between_processes((struct flood){EVENT_LOOP, 3000, 18, 5 * MIB, *OPTIONS(channel)});
}

static void with_fetches_on_demand(void **state)
{
    struct anyrdma_channel_options options = smallest_pool(0);

    (void)state;
    options.flags = ANYRDMA_CHANNEL_FETCH_ON_DEMAND;
    between_processes((struct flood){SEND_ALL_FIRST, 1500, 18, MIB, options});
    between_processes((struct flood){POLLING, 1500, 18, MIB, options});
}

static void *client_thread(void *service)
{
    be_client(service);
    return NULL;
}

static void between_threads_of_one_port(void **state)
{
    struct listener listener = listen_on(LOOPBACK, NULL);
    pthread_t thread;

    (void)state;
    flood = (struct flood){SEND_ALL_FIRST, 3000, 16, MIB,
                           *OPTIONS(channel, .flags = ANYRDMA_CHANNEL_NO_LOCK, .buffers = 17)};
    assert_ok(pthread_create(&thread, NULL, client_thread, listener.service.text));
    be_server(listener.scm);
    assert_ok(pthread_join(thread, NULL));
}

int run_flood_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(up_to_64_mib_before_either_receives),
        TEST(with_no_room_to_set_aside),
        TEST(in_event_loops),
        TEST(by_polling),
        TEST(in_pieces_for_want_of_windows),
        TEST(with_fetches_on_demand),
        TEST(between_threads_of_one_port),
    };

    return cmocka_run_group_tests_name("flood", tests, NULL, NULL);
}
