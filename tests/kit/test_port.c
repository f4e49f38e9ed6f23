/* The port handle. The spy stands in for ports, GID tables and events that a test cannot make. */
#include <arpa/inet.h>
#include <fcntl.h>

#include "kit/port.h"
#include "support.h"

static struct anyrdma_port_info info_of(struct anyrdma_port *handle)
{
    struct anyrdma_port_info info;

    anyrdma_port_get_info(handle, &info, sizeof(info));
    return info;
}

static void caches_what_the_device_says(void **state)
{
    struct ibv_context *context = anyrdma_port_context(port);
    const struct anyrdma_port_info info = info_of(port);
    struct anyrdma_port *named;
    struct ibv_port_attr attributes;
    union ibv_gid gid;

    (void)state;
    assert_ok(ibv_query_port(context, info.port_number, &attributes));
    assert_ok(ibv_query_gid(context, info.port_number, (int)info.gid_index, &gid));
    assert_int_equal(info.state, IBV_PORT_ACTIVE);
    assert_int_equal(info.mtu, attributes.active_mtu);
    assert_int_equal(info.lid, attributes.lid);
    assert_int_equal(info.link_layer, attributes.link_layer);
    assert_int_equal(info.max_message_size, attributes.max_msg_sz);
    assert_memory_equal(&info.gid, &gid, sizeof(gid));
    assert_ptr_equal(anyrdma_port_pd(port)->context, context);
    assert_true(anyrdma_port_limits(port)->max_qp > 0);
    assert_int_equal(anyrdma_port_fd(port), context->async_fd);

    assert_ok(anyrdma_port_open(OPTIONS(port, .device = context->device->name, .port_number = 1,
                                        .flags = ANYRDMA_PORT_USE_GID_INDEX),
                                &named));
    assert_int_equal(info_of(named).gid_index, 0);
    anyrdma_port_close(named);
}

static void take_down(struct ibv_port_attr *attributes)
{
    attributes->state = IBV_PORT_DOWN;
}

static void names_what_is_missing(void **state)
{
    const char *device = anyrdma_port_context(port)->device->name;
    struct anyrdma_port *other;

    (void)state;
    assert_gives(anyrdma_port_open(OPTIONS(port, .device = "absent7"), &other), -ENODEV);
    assert_message("absent7");
    assert_gives(anyrdma_port_open(OPTIONS(port, .device = device, .port_number = 257), &other),
                 -ENODEV);
    assert_message("no port 257");
    assert_gives(anyrdma_port_open(OPTIONS(port, .device = device, .gid_index = 250,
                                           .flags = ANYRDMA_PORT_USE_GID_INDEX),
                                   &other),
                 -EADDRNOTAVAIL);
    assert_message("index 250");
    assert_gives(anyrdma_port_open(OPTIONS(port, .device = device, .gid_index = 251), &other),
                 -EADDRNOTAVAIL);
    assert_gives(anyrdma_port_open(OPTIONS(port, .reserved = 1), &other), -EOPNOTSUPP);
    spy.edit_port = take_down;
    assert_gives(anyrdma_port_open(NULL, &other), -ENETDOWN);
    assert_message("not ACTIVE");
    assert_null(other);
}

static void raise_event(enum ibv_event_type type, int port_number)
{
    spy.event = (struct ibv_async_event){.element.port_num = port_number, .event_type = type};
    spy.has_event = true;
}

static struct ibv_gid_entry gid_entry(uint32_t index, uint32_t type, const char *address)
{
    struct ibv_gid_entry entry = {.gid_index = index, .port_num = 1, .gid_type = type};

    assert_int_equal(inet_pton(AF_INET6, address, entry.gid.raw), 1);
    return entry;
}

static uint32_t selected_for(const char *local_address, const union ibv_gid *peer)
{
    struct sockaddr_storage local = {.ss_family = strchr(local_address, ':') ? AF_INET6 : AF_INET};
    struct anyrdma_port_info info;

    inet_pton(local.ss_family, local_address,
              local.ss_family == AF_INET ? (void *)&((struct sockaddr_in *)&local)->sin_addr
                                         : (void *)&((struct sockaddr_in6 *)&local)->sin6_addr);
    assert_ok(ar_port_select(port, &local, peer, &info));
    return info.gid_index;
}

/* The addresses are only compared: nothing is sent to them. */
static void picks_a_suitable_gid(void **state)
{
    const struct ibv_gid_entry worst_first[] = {
        gid_entry(0, IBV_GID_TYPE_ROCE_V1, "::ffff:192.0.2.1"),
        gid_entry(1, IBV_GID_TYPE_ROCE_V2, "::1"),
        gid_entry(2, IBV_GID_TYPE_ROCE_V2, "::ffff:127.0.0.1"),
        gid_entry(3, IBV_GID_TYPE_ROCE_V2, "fe80::1"),
        gid_entry(5, IBV_GID_TYPE_ROCE_V2, "2001:db8::1"),
        gid_entry(7, IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.1"),
        gid_entry(8, IBV_GID_TYPE_ROCE_V2, "::ffff:198.51.100.1"),
    };

    (void)state;
    spy.gids = worst_first;
    for (spy.gid_count = 1; spy.gid_count < ar_countof(worst_first); spy.gid_count++) {
        raise_event(IBV_EVENT_GID_CHANGE, 1);
        assert_gives(anyrdma_port_process_events(port), 1);
        assert_int_equal(info_of(port).gid_index, worst_first[spy.gid_count - 1].gid_index);
    }
    raise_event(IBV_EVENT_GID_CHANGE, 1);
    assert_int_equal(selected_for("198.51.100.1", NULL), 8);
    assert_int_equal(selected_for("::ffff:198.51.100.1", NULL), 8);
    assert_int_equal(selected_for("127.0.0.1", NULL), 2);
    assert_int_equal(selected_for("2001:db8::1", NULL), 5);
    assert_int_equal(selected_for("203.0.113.1", NULL), 7);
    assert_int_equal(selected_for("198.51.100.1", &worst_first[4].gid), 5);
}

static void shrink_mtu(struct ibv_port_attr *attributes)
{
    attributes->active_mtu = IBV_MTU_256;
    attributes->lid = 77;
}

static void count_event(const struct ibv_async_event *event, void *count)
{
    assert_int_equal(event->event_type, spy.event.event_type);
    ++*(int *)count;
}

static void events_refresh_the_cache(void **state)
{
    struct anyrdma_port *watched;
    int events = 0;

    (void)state;
    assert_ok(
        anyrdma_port_open(OPTIONS(port, .on_event = count_event, .context = &events), &watched));
    spy.edit_port = shrink_mtu;
    assert_gives(anyrdma_port_process_events(watched), 0);
    raise_event(IBV_EVENT_LID_CHANGE, 2);
    assert_gives(anyrdma_port_process_events(watched), 1);
    assert_int_equal(info_of(watched).refreshes, 0);

    /* A refresh that fails is tried again. */
    raise_event(IBV_EVENT_LID_CHANGE, 1);
    spy.unsupported = "ibv_query_port";
    assert_true(anyrdma_port_process_events(watched) < 0);
    spy.unsupported = NULL;
    assert_gives(anyrdma_port_process_events(watched), 0);
    assert_int_equal(info_of(watched).mtu, IBV_MTU_256);
    assert_int_equal(info_of(watched).lid, 77);
    assert_int_equal(info_of(watched).refreshes, 1);
    assert_int_equal(events, 2);
    anyrdma_port_close(watched);
}

static void borrows_a_context_or_pd(void **state)
{
    struct ibv_context *context = ibv_open_device(anyrdma_port_context(port)->device);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct anyrdma_port *borrower;
    int events = 0;
    const struct anyrdma_port_options *reading =
        OPTIONS(port, .device_context = context, .flags = ANYRDMA_PORT_READ_EVENTS,
                .on_event = count_event, .context = &events);
    const struct anyrdma_port_options *refused[] = {
        reading,
        OPTIONS(port, .pd = pd, .on_event = count_event),
        OPTIONS(port, .pd = pd, .device = "another"),
        OPTIONS(port, .pd = pd, .device_context = anyrdma_port_context(port)),
    };

    (void)state;
    for (size_t i = 0; i < ar_countof(refused); i++)
        assert_gives(anyrdma_port_open(refused[i], &borrower), -EINVAL);

    /* The event is left for the context's owner, and the port is up to date without it. */
    assert_ok(anyrdma_port_open(OPTIONS(port, .pd = pd), &borrower));
    assert_ptr_equal(anyrdma_port_pd(borrower), pd);
    assert_ptr_equal(anyrdma_port_context(borrower), context);
    assert_gives(anyrdma_port_fd(borrower), -EINVAL);
    spy.edit_port = shrink_mtu;
    raise_event(IBV_EVENT_LID_CHANGE, 1);
    assert_gives(anyrdma_port_process_events(borrower), 0);
    assert_int_equal(info_of(borrower).lid, 77);
    assert_true(spy.has_event);
    anyrdma_port_close(borrower);
    assert_false(fcntl(context->async_fd, F_GETFL) & O_NONBLOCK);

    assert_ok(fcntl(context->async_fd, F_SETFL, O_NONBLOCK));
    assert_ok(anyrdma_port_open(reading, &borrower));
    assert_true(anyrdma_port_pd(borrower) != pd);
    assert_gives(anyrdma_port_process_events(borrower), 1);
    assert_int_equal(events, 1);
    anyrdma_port_close(borrower);
    assert_ok(ibv_dealloc_pd(pd));
    assert_ok(ibv_close_device(context));
}

static void a_port_that_is_down_makes_no_connection(void **state)
{
    const struct listener listener = listen_on(LOOPBACK, NULL);
    struct anyrdma_channel *channel;

    (void)state;
    spy.edit_port = take_down;
    raise_event(IBV_EVENT_PORT_ERR, 1);
    assert_gives(anyrdma_channel_connect(port, LOOPBACK, listener.service.text, NULL, &channel),
                 -ENETDOWN);
    assert_message("not ACTIVE");
    spy.edit_port = NULL;
    raise_event(IBV_EVENT_PORT_ACTIVE, 1);
    selected_for(LOOPBACK, NULL);
    anyrdma_scm_destroy(listener.scm);
}

int run_port_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(caches_what_the_device_says), TEST(names_what_is_missing),
        TEST(picks_a_suitable_gid),        TEST(events_refresh_the_cache),
        TEST(borrows_a_context_or_pd),     TEST(a_port_that_is_down_makes_no_connection),
    };

    return cmocka_run_group_tests_name("port", tests, NULL, NULL);
}
