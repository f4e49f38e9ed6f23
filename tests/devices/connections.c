/* rdma_cm with several devices. The first has an address that is not loopback's. */
#include "cm/support.h"
#include "rails.h"

static union location at_device(int number, uint16_t port)
{
    return parse_address(address_of(number), port);
}

static bool is_on(const struct rdma_cm_id *id, int number)
{
    use_device(number);
    return id->verbs && id->verbs->device == dev.context->device;
}

/* A client that starts from `from`, or from where rdma_cm chooses if that is -1. */
static struct rdma_cm_id *call(int from, union location to)
{
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

    if (from >= 0)
        CHECK_OK(bind_to(id, at_device(from, 0)));
    CHECK_OK(rdma_resolve_addr(id, NULL, &to.any, PATIENCE_MS));
    EXPECT(ADDR_RESOLVED);
    CHECK_OK(rdma_resolve_route(id, PATIENCE_MS));
    EXPECT(ROUTE_RESOLVED);
    add_qp(id);
    CHECK_OK(rdma_connect(id, NULL));
    return id;
}

static struct rdma_cm_id *answer(void)
{
    struct rdma_cm_id *id = EXPECT(CONNECT_REQUEST).event.id;

    add_qp(id);
    CHECK_OK(rdma_accept(id, NULL));
    return id;
}

static void await_both_ends(void)
{
    EXPECT(ESTABLISHED);
    EXPECT(ESTABLISHED);
}

PAIR(the_addresses_choose_the_devices_at_both_ends)
{
    const struct rdma_cm_id *listener =
        target() ? listen_at(RDMA_PS_TCP, parse_address("0.0.0.0", 0), 1) : NULL;
    const uint16_t port = exchange_number(listener ? port_of((struct rdma_cm_id *)listener) : 0);

    for (int from = -1; from < 2; from++) {
        for (int to = 0; to < 2; to++) {
            struct rdma_cm_id *id = initiator() ? call(from, at_device(to, port)) : answer();

            note("from %d to %d", from, to);
            EXPECT(ESTABLISHED);
            CHECK(is_on(id, target() || from < 0 ? to : from));
            exchange_messages(id);
        }
    }
}

SOLO(each_device_has_its_own_listener_on_a_port)
{
    struct rdma_cm_id *first = listen_at(RDMA_PS_TCP, at_device(0, 0), 1);
    const uint16_t port = port_of(first);
    const struct rdma_cm_id *second = listen_at(RDMA_PS_TCP, at_device(1, port), 1);

    CHECK(is_on(first, 0) && is_on(second, 1));
    call(0, at_device(1, port));
    CHECK(EXPECT(CONNECT_REQUEST).event.listen_id == second);
}

SOLO(one_port_that_is_down_does_not_stop_the_other)
{
    const uint16_t port = port_of(listen_at(RDMA_PS_TCP, parse_address("0.0.0.0", 0), 1));

    INJECT("port_down:device=anyrdma0");
    call(1, at_device(0, port));
    call(1, at_device(1, port));
    CHECK(is_on(answer(), 1));
    await_both_ends();
    CHECK(!has_event(channel(), QUIET_MS));
}

SOLO(requests_of_one_peer_are_rejected)
{
    const uint16_t port = port_of(listen_at(RDMA_PS_TCP, at_device(1, 0), 1));

    INJECT("connect_reject:device=anyrdma1:peer=anyrdma0");
    call(0, at_device(1, port));
    EXPECT_STATUS(REJECTED, REJECT_BY_PROGRAM);
    call(1, at_device(1, port));
    answer();
    await_both_ends();
}

SOLO(every_id_on_an_unplugged_device_is_told)
{
    struct rdma_cm_id *everywhere = listen_at(RDMA_PS_TCP, parse_address("0.0.0.0", 0), 1);
    const uint16_t port = port_of(everywhere);
    struct rdma_cm_id *ids[] = {listen_at(RDMA_PS_TCP, at_device(1, 0), 1), new_id(RDMA_PS_UDP),
                                route_to(RDMA_PS_TCP, at_device(1, port)),
                                call(1, at_device(1, port)), answer()};
    const uint16_t freed = port_of(ids[0]);
    const union location gone = at_device(1, 0);
    unsigned told = 0;

    await_both_ends();
    CHECK_OK(bind_to(ids[1], gone));
    INJECT("device_fatal:device=anyrdma1");
    for (size_t events = 0; events < ar_countof(ids); events++) {
        const struct rdma_cm_id *id = EXPECT(DEVICE_REMOVAL).event.id;

        for (size_t i = 0; i < ar_countof(ids); i++)
            told |= (unsigned)(ids[i] == id) << i;
    }
    CHECK_EQ(told, (1U << ar_countof(ids)) - 1);
    CHECK(!has_event(channel(), QUIET_MS));
    CHECK_FAILS(rdma_connect(ids[2], without_qp()), ENXIO);
    CHECK_FAILS(bind_to(new_id(RDMA_PS_TCP), gone), ENODEV);
    CHECK_OK(bind_to(new_id(RDMA_PS_TCP), parse_address("0.0.0.0", freed)));
    for (size_t i = 0; i < ar_countof(ids); i++)
        destroy(ids[i]);
    call(-1, at_device(0, port));
    CHECK(is_on(answer(), 0));
    await_both_ends();
}
