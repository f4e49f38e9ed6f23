/* 5,000 channels on one server: what each costs, and that idle ones cost a poll nothing. */
#include <dirent.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "groups.h"
#include "kit/channel/state.h"

#define CHANNELS 5000
#define AT_ONCE 100 /* handshakes, so that no listener's backlog overflows */
#define LENGTH 1000

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#elif defined(__has_feature)
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define SANITIZED false
#endif

struct usage {
    long descriptors;
    long tcp_sockets;
    long resident_bytes;
    long heap_bytes; /* that the kit has asked for */
    long poll_ns;
};

static bool is_tcp_socket(int fd)
{
    int protocol = 0;

    getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof(protocol)});
    return protocol == IPPROTO_TCP;
}

static long count_descriptors(bool only_tcp)
{
    DIR *folder = opendir("/proc/self/fd");
    long count = 0;

    assert_non_null(folder);
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += !only_tcp || is_tcp_socket((int)strtol(entry->d_name, NULL, 10));
    closedir(folder);
    return count;
}

static long count_resident_bytes(void)
{
    FILE *file = fopen("/proc/self/statm", "r");
    char text[128] = "";

    assert_non_null(file);
    assert_non_null(fgets(text, sizeof(text), file));
    fclose(file);
    return strtol(strchr(text, ' '), NULL, 10) * getpagesize();
}

/* The best of many rounds, so that other work on the machine does not count. */
static long time_an_idle_poll(void)
{
    struct anyrdma_group_event event;
    uint64_t best_ns = UINT64_MAX;

    for (int round = 0; round < 300; round++) {
        const uint64_t start_ns = ar_now_ns();

        for (int i = 0; i < 100; i++)
            assert_gives(anyrdma_group_next_event(server, 0, &event, sizeof(event)), -EAGAIN);
        best_ns = ar_min(best_ns, ar_now_ns() - start_ns);
    }
    return (long)best_ns / 100;
}

static struct usage measure(void)
{
    return (struct usage){count_descriptors(false), count_descriptors(true), count_resident_bytes(),
                          spy.heap_bytes, time_an_idle_poll()};
}

static void greet(size_t count)
{
    struct anyrdma_channel *channels[AT_ONCE];

    for (size_t i = 0; i < count; i++)
        channels[i] = start_client(NULL);
    for (size_t i = 0; i < count; i++) {
        assert_gives(anyrdma_channel_wait(channels[i], WRITABLE, PATIENCE_MS), WRITABLE);
        assert_ok(send_pattern(channels[i], LENGTH, i));
    }
    for (size_t i = 0; i < count; i++) {
        assert_gives(anyrdma_channel_wait(channels[i], READABLE, PATIENCE_MS), READABLE);
        expect_pattern(channels[i], LENGTH, i);
    }
}

static int signals[2]; /* a pipe, by which the server tells the clients to go on */

static void be_the_clients(const char *service)
{
    (void)service;
    server = NULL;
    spy.allows_rnr = true;
    close(signals[1]);
    assert_ok(anyrdma_group_create(port, OPTIONS(group, .max_channels = CHANNELS + 1), &clients));
    greet(1);
    assert_int_equal(read(signals[0], &(char){0}, 1), 1);
    for (size_t i = 0; i < CHANNELS / AT_ONCE; i++)
        greet(AT_ONCE);
    assert_int_equal(read(signals[0], &(char){0}, 1), 1);
    stop_groups();
}

/* Until that many echoes have arrived. */
static void serve(size_t echoes)
{
    while (echoes) {
        struct anyrdma_group_event event;
        const void *data;
        size_t length;

        assert_ok(anyrdma_group_next_event(server, PATIENCE_MS, &event, sizeof(event)));
        if (event.request) {
            assert_ok(anyrdma_channel_accept(event.request, OPTIONS(channel, .group = server),
                                             &event.channel));
        } else if (event.events == READABLE) {
            assert_ok(anyrdma_channel_receive(event.channel, &data, &length, 0));
            assert_ok(anyrdma_channel_send(event.channel, data, length, 0));
            anyrdma_channel_release(event.channel);
            assert_ok(anyrdma_channel_watch(event.channel, FLUSHED));
        } else {
            assert_int_equal(event.events, FLUSHED);
            assert_ok(anyrdma_channel_watch(event.channel, READABLE));
            echoes--;
        }
    }
}

static void check_costs(struct usage one, struct usage all)
{
    const long resident = (all.resident_bytes - one.resident_bytes) / CHANNELS;
    const long heap = (all.heap_bytes - one.heap_bytes) / CHANNELS;
    const uint64_t registered = group_stats(server).registered_bytes;

    print_message("%d more channels: %ld more descriptors, %ld B resident each, of which %ld B are "
                  "the kit's heap; %lu KiB registered; an idle poll takes %ld ns, and took %ld\n",
                  CHANNELS, all.descriptors - one.descriptors, resident, heap, registered >> 10,
                  all.poll_ns, one.poll_ns);
    assert_int_equal(group_stats(server).channels, CHANNELS + 1);
    assert_int_equal(all.tcp_sockets - one.tcp_sockets, CHANNELS);
    /* The device opens a few local sockets of its own. */
    assert_true(all.descriptors - one.descriptors <= CHANNELS + 16);
    assert_true(heap < 8 << 10);
    assert_true(registered <= 4 << 20);
    assert_true(SANITIZED || resident < 32 << 10);
    /* A poll visits the channels on these lists, and no other. */
    assert_true(ar_list_empty(&server->busy) && ar_list_empty(&server->ready));
}

static void five_thousand_channels(void **state)
{
    struct rlimit limit;

    (void)state;
    assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
    if (limit.rlim_max < CHANNELS + 200 || device_limits()->max_qp <= CHANNELS)
        skip();
    limit.rlim_cur = ar_max(limit.rlim_cur, CHANNELS + 200);
    assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
    assert_ok(pipe(signals));
    start_server(OPTIONS(group, .max_channels = CHANNELS + 1));

    const pid_t peer = start_peer(be_the_clients, NULL);

    serve(1);

    const struct usage one = measure();

    assert_int_equal(write(signals[1], "", 1), 1);
    serve(CHANNELS);
    check_costs(one, measure());
    assert_int_equal(write(signals[1], "", 1), 1);
    while (group_stats(server).channels) {
        struct anyrdma_group_event event;

        assert_ok(anyrdma_group_next_event(server, PATIENCE_MS, &event, sizeof(event)));
        assert_int_equal(event.events, ENDED);
        assert_ok(anyrdma_channel_close(event.channel, 0));
    }
    await_peer(peer);
    stop_groups();
    close(signals[0]);
    close(signals[1]);
}

int run_scale_tests(void)
{
    const struct CMUnitTest tests[] = {TEST(five_thousand_channels)};

    return cmocka_run_group_tests_name("scale", tests, NULL, NULL);
}
