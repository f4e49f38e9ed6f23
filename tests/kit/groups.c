#include "groups.h"

#include <stdio.h>

#include "kit/channel/progress.h"
#include "perf/pattern.h"

struct anyrdma_group *server;
struct anyrdma_group *clients;
struct service server_service;

struct ibv_device_attr *device_limits(void)
{
    return (struct ibv_device_attr *)(uintptr_t)anyrdma_port_limits(port);
}

/* Not by asking the kit, whose mistake would then make the tests skip. */
bool has_windows(void)
{
    return device_limits()->device_cap_flags &
               (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B) &&
           strncmp(anyrdma_port_context(port)->device->name, "rxe", 3) != 0;
}

void hide_windows(void)
{
    device_limits()->device_cap_flags &=
        ~(unsigned int)(IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
}

void start_server(const struct anyrdma_group_options *options)
{
    spy.allows_rnr = true;
    assert_ok(anyrdma_group_create(port, options, &server));

    const int tcp_port = anyrdma_group_listen(server, LOOPBACK, "0");

    assert_gives(tcp_port > 0, true);
    snprintf(server_service.text, sizeof(server_service.text), "%u", (uint16_t)tcp_port);
}

void start_groups(const struct anyrdma_group_options *options)
{
    start_server(options);
    assert_ok(anyrdma_group_create(port, NULL, &clients));
}

void stop_groups(void)
{
    anyrdma_group_destroy(clients);
    anyrdma_group_destroy(server);
    clients = NULL;
    server = NULL;
}

void drive_groups(void)
{
    struct anyrdma_group *const groups[] = {server, clients};

    for (size_t i = 0; i < ar_countof(groups); i++) {
        if (groups[i]) {
            ar_group_tick(groups[i]);
            ar_group_progress(groups[i]);
        }
    }
    check_patience();
}

struct anyrdma_group_event next_event_of(struct anyrdma_group *group)
{
    struct anyrdma_group_event event;
    int status;

    while ((status = anyrdma_group_next_event(group, 0, &event, sizeof(event))) == -EAGAIN)
        drive_groups();
    assert_ok(status);
    assert_true(!event.request != !event.channel);
    return event;
}

struct anyrdma_connection *next_request(void)
{
    struct anyrdma_connection *request;

    while (!(request = next_event_of(server).request))
        drive_groups();
    return request;
}

struct anyrdma_channel *start_client(const struct anyrdma_channel_options *options)
{
    struct anyrdma_channel_options own = options ? *options : *OPTIONS(channel);
    struct anyrdma_channel *channel;

    own.group = clients;
    own.flags |= ANYRDMA_CHANNEL_ASYNC_CONNECT;
    assert_ok(anyrdma_channel_connect(port, LOOPBACK, server_service.text, &own, &channel));
    return channel;
}

struct anyrdma_channel *accept_next(const struct anyrdma_channel_options *options)
{
    struct anyrdma_channel_options own = options ? *options : *OPTIONS(channel);
    struct anyrdma_channel *channel;

    own.group = server;
    assert_ok(anyrdma_channel_accept(next_request(), &own, &channel));
    return channel;
}

int await_status(struct anyrdma_channel *channel)
{
    while (anyrdma_channel_status(channel) == -EINPROGRESS)
        drive_groups();
    return anyrdma_channel_status(channel);
}

struct pair connect_pair(const struct anyrdma_channel_options *client,
                         const struct anyrdma_channel_options *served)
{
    struct pair pair = {.client = start_client(client)};

    pair.served = accept_next(served);
    assert_ok(await_status(pair.client));
    assert_ok(await_status(pair.served));
    return pair;
}

int await_events(struct anyrdma_channel *channel, uint32_t events)
{
    int ready;

    while ((ready = anyrdma_channel_wait(channel, events, 0)) == -EAGAIN)
        drive_groups();
    return ready;
}

int await_end(struct anyrdma_channel *channel)
{
    do
        drive_groups();
    while (!anyrdma_channel_status(channel));
    return anyrdma_channel_status(channel);
}

int send_pattern(struct anyrdma_channel *channel, size_t length, uint64_t key)
{
    static uint8_t bytes[LARGEST_MESSAGE];

    ar_pattern_fill(bytes, length, key);
    return anyrdma_channel_send(channel, bytes, length, 0);
}

void expect_pattern(struct anyrdma_channel *channel, size_t length, uint64_t key)
{
    const void *data;
    size_t got;
    int status;

    while ((status = anyrdma_channel_receive(channel, &data, &got, 0)) == -EAGAIN)
        drive_groups();
    assert_ok(status);
    assert_int_equal(got, length);
    assert_int_equal(ar_pattern_check(data, length, key), length);
    anyrdma_channel_release(channel);
}

void exchange_patterns(struct pair pair, size_t length, uint64_t key)
{
    assert_gives(await_events(pair.client, WRITABLE), WRITABLE);
    assert_ok(send_pattern(pair.client, length, key));
    expect_pattern(pair.served, length, key);
    assert_gives(await_events(pair.served, WRITABLE), WRITABLE);
    assert_ok(send_pattern(pair.served, length, ~key));
    expect_pattern(pair.client, length, ~key);
}

struct anyrdma_group_stats group_stats(struct anyrdma_group *group)
{
    struct anyrdma_group_stats stats;

    anyrdma_group_get_stats(group, &stats, sizeof(stats));
    return stats;
}

struct anyrdma_channel_stats channel_stats(const struct anyrdma_channel *channel)
{
    struct anyrdma_channel_stats stats;

    anyrdma_channel_get_stats(channel, &stats, sizeof(stats));
    return stats;
}
