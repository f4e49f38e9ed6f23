/*
 * Goes through the whole kit again and again, with one more call succeeding each time before one
 * fails. Whatever fails, nothing hangs, no wrong byte is delivered and nothing stays alive.
 */
#include <stdio.h>

#include "perf/pattern.h"
#include "support.h"

static const size_t sizes[] = {8, 200, 2000, 0, 200, 8};

struct world {
    struct anyrdma_port *port;
    struct anyrdma_pool *pool;
    struct anyrdma_scm *scm;
    struct anyrdma_channel *ends[2];
    struct anyrdma_group *group;
};

static uint8_t bytes[2000];

static int grow_a_pool(struct world *world)
{
    struct anyrdma_buffer *buffer;
    int status = anyrdma_pool_create(anyrdma_port_pd(world->port), OPTIONS(pool, .grow_buffers = 1),
                                     &world->pool);

    if (!status)
        status = anyrdma_pool_get(world->pool, &buffer);
    if (!status && anyrdma_pool_get(world->pool, &buffer)) {
        /* A pool that could not grow can the next time. */
        assert_null(buffer);
        assert_ok(anyrdma_pool_get(world->pool, &buffer));
    }
    return status;
}

static int connect_ends(struct world *world)
{
    const struct anyrdma_channel_options *client =
        OPTIONS(channel, .flags = ANYRDMA_CHANNEL_ASYNC_CONNECT | ANYRDMA_CHANNEL_NO_LOCK,
                .buffers = ANYRDMA_CHANNEL_MIN_BUFFERS, .buffer_size = 256);
    struct anyrdma_connection *request;
    struct service service;
    int status = anyrdma_scm_create(world->port, NULL, &world->scm);

    if (!status)
        status = anyrdma_scm_listen(world->scm, LOOPBACK, "0");
    if (status < 0)
        return status;
    snprintf(service.text, sizeof(service.text), "%u", (uint16_t)status);
    status = anyrdma_channel_connect(world->port, LOOPBACK, service.text, client, &world->ends[0]);
    while (!status && anyrdma_scm_next_request(world->scm, 0, &request)) {
        status = anyrdma_channel_wait(world->ends[0], ANYRDMA_CHANNEL_WRITABLE, 0);
        status = status == -EAGAIN ? 0 : status;
        check_patience();
    }
    return status ? status
                  : anyrdma_channel_accept(request, OPTIONS(channel, .buffers = client->buffers),
                                           &world->ends[1]);
}

/* One end waits before it receives, so that it has to set messages aside. */
static int set_aside(struct world *world)
{
    int status;

    while ((status = anyrdma_channel_wait(world->ends[1], ANYRDMA_CHANNEL_FLUSHED, 0)) == -EAGAIN) {
        status = anyrdma_channel_flush(world->ends[0], 1);
        if (status != -EAGAIN)
            return status;
        check_patience();
    }
    return status < 0 ? status : 0;
}

static int await_event(struct world *world, size_t end, uint32_t event)
{
    int status;

    while ((status = anyrdma_channel_arm(world->ends[end], event)) == 0) {
        anyrdma_channel_wait(world->ends[!end], ANYRDMA_CHANNEL_READABLE, 0);
        is_readable(anyrdma_channel_fd(world->ends[end]), 1);
        check_patience();
    }
    return status < 0 ? status : 0;
}

static int exchange(struct world *world)
{
    int status = await_event(world, 1, ANYRDMA_CHANNEL_FLUSHED);

    for (size_t i = 0; !status && i < 2 * ar_countof(sizes); i++) {
        ar_pattern_fill(bytes, sizes[i / 2], i);
        status = anyrdma_channel_send(world->ends[i % 2], bytes, sizes[i / 2], 0);
    }
    if (!status)
        status = set_aside(world);
    for (size_t i = 0; !status && i < 2 * ar_countof(sizes); i++) {
        const void *data;
        size_t length;

        status = await_event(world, !(i % 2), ANYRDMA_CHANNEL_READABLE);
        if (status)
            break;
        assert_ok(anyrdma_channel_receive(world->ends[!(i % 2)], &data, &length, 0));
        assert_int_equal(length, sizes[i / 2]);
        assert_int_equal(ar_pattern_check(data, length, i), length);
    }
    return status;
}

static int use_lone_channels(struct world *world)
{
    return grow_a_pool(world) ?: connect_ends(world) ?: exchange(world);
}

/* Accepts the one request. Returns the error of a channel that ends. */
static int serve_group(struct world *world, const struct anyrdma_channel_options *options)
{
    struct anyrdma_group_event event;
    int status = anyrdma_group_arm(world->group);

    check_patience();
    if (status <= 0) {
        is_readable(anyrdma_group_fd(world->group), 1);
        return status;
    }
    status = anyrdma_group_next_event(world->group, 0, &event, sizeof(event));
    if (status)
        return status == -EAGAIN ? 0 : status;
    if (event.request)
        return anyrdma_channel_accept(event.request, options, &world->ends[1]);
    return event.events & ANYRDMA_CHANNEL_ENDED ? anyrdma_channel_status(event.channel) : 0;
}

static int connect_in_a_group(struct world *world)
{
    /* Two more than the receives take, so that the pool runs out. */
    const uint32_t max_buffers = 2 + (anyrdma_port_limits(port)->max_srq ? 2 : 2 * 18);
    struct service service;
    int status = anyrdma_group_create(world->port,
                                      OPTIONS(group, .buffer_size = 256, .receive_buffers = 2,
                                              .max_buffers = max_buffers, .max_channels = 2),
                                      &world->group)
                     ?: anyrdma_group_listen(world->group, LOOPBACK, "0");
    const struct anyrdma_channel_options *options =
        OPTIONS(channel, .flags = ANYRDMA_CHANNEL_ASYNC_CONNECT | ANYRDMA_CHANNEL_FETCH_ON_DEMAND,
                .group = world->group,
                .connection = OPTIONS(connection, .private_data = "data", .private_length = 4));

    if (status < 0)
        return status;
    snprintf(service.text, sizeof(service.text), "%u", (uint16_t)status);
    status = anyrdma_channel_connect(world->port, LOOPBACK, service.text, options, &world->ends[0]);
    while (!status && (!world->ends[1] || anyrdma_channel_status(world->ends[1])))
        status = serve_group(world, options);
    return status;
}

/* The messages lie one after another in `mr`, and are received after them. */
static int exchange_in_a_group(struct world *world, struct ibv_mr *mr)
{
    uint8_t *next = mr->addr;
    int status = 0;

    for (size_t i = 0; !status && i < 2 * ar_countof(sizes); next += sizes[i++ / 2]) {
        const size_t size = sizes[i / 2];
        const struct iovec pieces[] = {{next, size / 2}, {next + size / 2, size - size / 2}};

        ar_pattern_fill(next, size, i);
        status = i % 2 && size > 200 ? anyrdma_channel_lend(world->ends[0], next, size, mr, 0)
                                     : anyrdma_channel_sendv(world->ends[0], pieces, 2, 0);
    }
    for (size_t i = 0; !status && i < 2 * ar_countof(sizes); i++) {
        size_t length;

        status = anyrdma_channel_receive_into(world->ends[1], next, sizeof(bytes), mr->lkey,
                                              &length, PATIENCE_MS);
        if (status)
            break;
        assert_int_equal(length, sizes[i / 2]);
        assert_int_equal(ar_pattern_check(next, length, i), length);
    }
    return status ? status : anyrdma_channel_flush(world->ends[0], PATIENCE_MS);
}

static int use_a_group(struct world *world)
{
    static uint8_t memory[4 * sizeof(bytes)];
    struct ibv_mr *mr = ibv_reg_mr(anyrdma_port_pd(world->port), memory, sizeof(memory),
                                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);

    assert_non_null(mr);
    spy.allows_rnr = true;

    const int status = connect_in_a_group(world) ?: exchange_in_a_group(world, mr);

    /* The other end goes with the group. */
    anyrdma_channel_close(world->ends[1], 0);
    anyrdma_group_destroy(world->group);
    world->ends[0] = NULL;
    world->ends[1] = NULL;
    assert_ok(ibv_dereg_mr(mr));
    return status;
}

static int go_through_the_kit(int (*use)(struct world *))
{
    struct world world = {0};
    int status = anyrdma_port_open(
        OPTIONS(port, .device = anyrdma_port_context(port)->device->name), &world.port);

    if (!status)
        status = use(&world);
    if (status > 0 || status == -EAGAIN || (status && !*anyrdma_error_message()))
        fail_msg("call %ld, %s: status %d", spy.failing_call, spy.failed ? spy.failed : "none",
                 status);
    anyrdma_channel_close(world.ends[0], 0);
    anyrdma_channel_close(world.ends[1], 0);
    anyrdma_scm_destroy(world.scm);
    anyrdma_pool_destroy(world.pool);
    anyrdma_port_close(world.port);
    return status;
}

static void fail_each_call(int (*use)(struct world *), const char *receiving_call)
{
    const char *const essential[] = {
        "malloc",
        "calloc",
        "mmap",
        "socket",
        "ibv_open_device",
        "ibv_alloc_pd",
        "ibv_reg_mr",
        "ibv_create_cq",
        "ibv_create_qp_ex",
        "ibv_modify_qp",
        "ibv_post_send",
        receiving_call,
        "ibv_poll_cq",
        "ibv_req_notify_cq",
    };
    size_t reported[ar_countof(essential)] = {0};
    const long live = spy.live;
    long call = 0;

    do {
        spy.calls = 0;
        spy.failing_call = ++call;
        spy.failed = NULL;

        const int status = go_through_the_kit(use);

        if (spy.live != live || (status && !spy.failed))
            fail_msg("call %ld, %s: %ld leaks, status %d (%s)", call,
                     spy.failed ? spy.failed : "none", spy.live - live, status,
                     anyrdma_error_message());
        for (size_t i = 0; status && i < ar_countof(essential); i++)
            reported[i] += !strcmp(essential[i], spy.failed);
    } while (spy.failed);
    for (size_t i = 0; i < ar_countof(essential); i++) {
        if (!reported[i])
            fail_msg("no failure of %s was ever reported", essential[i]);
    }
    print_message("%ld calls were made to fail\n", call - 1);
}

static void each_call_fails_in_turn(void **state)
{
    (void)state;
    fail_each_call(use_lone_channels, "ibv_post_recv");
}

static void each_call_of_a_group_fails_in_turn(void **state)
{
    (void)state;
    fail_each_call(use_a_group,
                   anyrdma_port_limits(port)->max_srq ? "ibv_post_srq_recv" : "ibv_post_recv");
}

int run_fault_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(each_call_fails_in_turn),
        TEST(each_call_of_a_group_fails_in_turn),
    };

    return cmocka_run_group_tests_name("faults", tests, NULL, NULL);
}
