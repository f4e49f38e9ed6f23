/*
 * Goes through the whole kit again and again, with one more call succeeding each time before one
 * fails. Whatever fails, nothing hangs, no wrong byte is delivered and nothing stays alive.
 */
#include <stdio.h>

#include "perf/pattern.h"
#include "support.h"

static const size_t sizes[] = {8, 200, 20000, 0, 200, 8};

struct world {
    struct anyrdma_port *port;
    struct anyrdma_pool *pool;
    struct anyrdma_scm *scm;
    struct anyrdma_channel *ends[2];
};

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
    static uint8_t bytes[20000];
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

static int go_through_the_kit(void)
{
    struct world world = {0};
    int status = anyrdma_port_open(
        OPTIONS(port, .device = anyrdma_port_context(port)->device->name), &world.port);

    if (!status)
        status = grow_a_pool(&world);
    if (!status)
        status = connect_ends(&world);
    if (!status)
        status = exchange(&world);
    assert_true(!status || (status < 0 && status != -EAGAIN && *anyrdma_error_message()));
    anyrdma_channel_close(world.ends[0], 0);
    anyrdma_channel_close(world.ends[1], 0);
    anyrdma_scm_destroy(world.scm);
    anyrdma_pool_destroy(world.pool);
    anyrdma_port_close(world.port);
    return status;
}

static void each_call_fails_in_turn(void **state)
{
    static const char *const essential[] = {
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
        "ibv_post_recv",
        "ibv_poll_cq",
        "ibv_req_notify_cq",
    };
    size_t reported[ar_countof(essential)] = {0};
    const long live = spy.live;
    long call = 0;

    (void)state;
    do {
        spy.calls = 0;
        spy.failing_call = ++call;
        spy.failed = NULL;

        const int status = go_through_the_kit();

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

int run_fault_tests(void)
{
    const struct CMUnitTest tests[] = {TEST(each_call_fails_in_turn)};

    return cmocka_run_group_tests_name("faults", tests, NULL, NULL);
}
