/* Connections that fail: refusals, calls out of turn, and a peer that dies at each stage. */
#include "support.h"

static uint16_t unused_port(enum rdma_port_space space)
{
    struct rdma_cm_id *id = new_id(space);

    /* Bound, so that nobody else can listen on it. */
    CHECK_OK(bind_to(id, host(0)));
    return port_of(id);
}

SOLO(nobody_listens)
{
    struct rdma_cm_id *id = route_to(RDMA_PS_TCP, host(unused_port(RDMA_PS_TCP)));

    add_qp(id);
    CHECK_OK(rdma_connect(id, NULL));

    const struct seen seen = EXPECT_STATUS(REJECTED, REJECT_NO_LISTENER);
    check_private_data(&seen, 0, 0, REJECT_BYTES);
    CHECK_EQ(attributes_of(id->qp).qp_state, IBV_QPS_ERR);
    CHECK_FAILS(rdma_connect(id, NULL), EINVAL);
}

SOLO(a_request_finds_a_listener_that_is_a_moment_late)
{
    struct rdma_cm_id *listener = new_id(RDMA_PS_TCP);

    only_anyrdma();
    CHECK_OK(bind_to(listener, host(0)));
    CHECK_OK(rdma_connect(route_to(RDMA_PS_TCP, host(port_of(listener))), without_qp()));
    CHECK_OK(rdma_listen(listener, 1));
    CHECK(EXPECT(CONNECT_REQUEST).event.listen_id == listener);
}

SOLO(the_listener_has_another_address)
{
    need_interface(host6(0));
    const uint16_t port = port_of(listen_at(RDMA_PS_TCP, host6(0), 1));

    CHECK_OK(rdma_connect(route_to(RDMA_PS_TCP, host(port)), without_qp()));
    /* Linux matches the port first, and then rejects in the listener's name. */
    EXPECT_STATUS(REJECTED, dev.is_anyrdma ? REJECT_NO_LISTENER : REJECT_BY_PROGRAM);
}

SOLO(an_address_is_unreachable)
{
    if (setting_is("WAY", "wire"))
        skip("with a network, this needs a host of its own");
    only_anyrdma(); /* the kernel's answer depends on its routes */

    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
    union location address = parse_address("198.51.100.7", 7);
    CHECK_OK(rdma_resolve_addr(id, NULL, &address.any, 1000));
    EXPECT_STATUS(ADDR_ERROR, -ENODEV);
    address = host(7);
    CHECK_OK(rdma_resolve_addr(id, NULL, &address.any, 1000));
    EXPECT(ADDR_RESOLVED);
}

PAIR(the_server_rejects_with_data)
{
    struct rdma_cm_id *id = request(rendezvous(RDMA_PS_TCP));

    if (target()) {
        CHECK_FAILS(rdma_reject(id, pattern(3), REJECT_BYTES + 1), EINVAL);
        CHECK_OK(rdma_reject(id, pattern(3), REJECT_BYTES));
        CHECK_FAILS(rdma_accept(id, NULL), EINVAL);
    } else {
        const struct seen seen = EXPECT_STATUS(REJECTED, REJECT_BY_PROGRAM);

        check_private_data(&seen, 3, REJECT_BYTES, REJECT_BYTES);
    }
}

PAIR(the_client_rejects_the_reply)
{
    struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);

    if (initiator()) {
        CHECK_OK(rdma_connect(id, without_qp()));
        EXPECT(CONNECT_RESPONSE);
        CHECK_OK(rdma_reject(id, pattern(4), 10));
    } else {
        CHECK_OK(rdma_accept(EXPECT(CONNECT_REQUEST).event.id, without_qp()));

        const struct seen seen = EXPECT_STATUS(REJECTED, REJECT_BY_PROGRAM);
        check_private_data(&seen, 4, 10, REJECT_BYTES);
    }
}

PAIR(too_much_private_data)
{
    struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);
    struct rdma_conn_param *param = without_qp();

    param->private_data = pattern(0);
    if (initiator()) {
        param->private_data_len = REQUEST_BYTES + 1;
        CHECK_FAILS(rdma_connect(id, param), EINVAL);
        CHECK_OK(rdma_connect(id, without_qp()));
        EXPECT_STATUS(REJECTED, REJECT_BY_PROGRAM);
    } else {
        param->private_data_len = REPLY_BYTES + 1;
        CHECK_FAILS(rdma_accept(EXPECT(CONNECT_REQUEST).event.id, param), EINVAL);
    }
}

SOLO(calls_out_of_turn)
{
    need_interface(host(0));
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
    union location address = host(7);
    union location other_family = parse_address("::", 7);

    CHECK_OK(bind_to(id, host(0)));
    CHECK_FAILS(rdma_resolve_route(id, 1000), EINVAL);
    CHECK_FAILS(rdma_connect(id, without_qp()), EINVAL);
    CHECK_FAILS(rdma_accept(id, without_qp()), EINVAL);
    CHECK_FAILS(rdma_reject(id, NULL, 0), EINVAL);
    CHECK_FAILS(rdma_disconnect(id), EINVAL);
    CHECK_FAILS(rdma_resolve_addr(id, NULL, &other_family.any, 1000), EINVAL);

    id = route_to(RDMA_PS_TCP, address);
    CHECK_FAILS(rdma_resolve_addr(id, NULL, &address.any, 1000), EINVAL);
    CHECK_FAILS(rdma_resolve_route(id, 1000), EINVAL);
    CHECK_FAILS(rdma_listen(id, 1), EINVAL);
    CHECK(!has_event(channel(), 0));
}

SOLO(a_route_needs_a_time_out)
{
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
    union location address = host(7);

    CHECK_OK(rdma_resolve_addr(id, NULL, &address.any, 1000));
    EXPECT(ADDR_RESOLVED);
    CHECK_FAILS(rdma_resolve_route(id, 0), EINVAL);
    CHECK_OK(rdma_resolve_route(id, 1));
}

PAIR(a_second_accept_rejects)
{
    struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);

    if (initiator()) {
        CHECK_OK(rdma_connect(id, without_qp()));
        EXPECT(CONNECT_RESPONSE);
        MEET();
        EXPECT_STATUS(REJECTED, REJECT_BY_PROGRAM);
    } else {
        id = EXPECT(CONNECT_REQUEST).event.id;
        CHECK_OK(rdma_accept(id, without_qp()));
        MEET(); /* on the wire, the REJ could overtake the REP */
        CHECK_FAILS(rdma_accept(id, without_qp()), EINVAL);
    }
}

PAIR(a_qp_has_one_connection_at_a_time)
{
    struct rdma_cm_id *id = establish(rendezvous(RDMA_PS_TCP));

    if (initiator()) {
        struct rdma_event_channel *other = rdma_create_event_channel();
        struct rdma_cm_id *second = route_to(RDMA_PS_TCP, host(be16toh(rdma_get_dst_port(id))));

        CHECK_OK(rdma_migrate_id(second, other));
        CHECK_OK(rdma_connect(second, &(struct rdma_conn_param){.qp_num = id->qp->qp_num}));
        AT(expect_on(other, RDMA_CM_EVENT_REJECTED, REJECT_STALE));
        CHECK(EXPECT(DISCONNECTED).event.id == id);
    }
}

PAIR(the_listener_is_for_another_qp_type)
{
    if (initiator()) {
        request(rendezvous(RDMA_PS_IB));
        EXPECT_STATUS(REJECTED, REJECT_BY_PROGRAM);
        return;
    }

    union location address = host(0);
    struct rdma_addrinfo info = {.ai_flags = RAI_PASSIVE,
                                 .ai_port_space = RDMA_PS_IB,
                                 .ai_qp_type = IBV_QPT_UC,
                                 .ai_src_addr = &address.any,
                                 .ai_src_len = sizeof(address.ipv4)};
    static struct rdma_cm_id *listener;
    CHECK_OK(rdma_create_ep(&listener, &info, NULL, NULL));
    CHECK_OK(rdma_listen(listener, 1));
    exchange_number(port_of(listener));
}

PAIR(the_server_destroys_the_request)
{
    struct rdma_cm_id *id = request(rendezvous(RDMA_PS_TCP));

    if (target())
        destroy(id);
    else
        EXPECT_STATUS(REJECTED, REJECT_BY_PROGRAM);
}

PAIR(the_listener_goes_with_a_request_queued)
{
    struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);

    if (initiator()) {
        request(id);
        EXPECT_STATUS(REJECTED, REJECT_BY_PROGRAM);
    } else {
        AWAIT(has_event(channel(), 100));
        destroy(id);
        CHECK(!has_event(channel(), 0));
    }
}

/* The request was withdrawn, which shows in that its QP can no longer be prepared. */
static void await_withdrawal(struct rdma_cm_id *id)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTR};
    int mask;

    AWAIT(rdma_init_qp_attr(id, &attr, &mask) != 0);
    CHECK_FAILS(rdma_accept(id, without_qp()), EINVAL);
    CHECK(!has_event(channel(), QUIET_MS));
}

PAIR(the_client_gives_up)
{
    struct rdma_cm_id *id = request(rendezvous(RDMA_PS_TCP));

    MEET();
    if (initiator())
        destroy(id);
    else
        await_withdrawal(id);
}

PAIR(a_killed_servers_port_is_free_at_once)
{
    if (target()) {
        establish(rendezvous(RDMA_PS_TCP));
        MEET();
        await_death();
    }

    const uint16_t port = be16toh(rdma_get_dst_port(establish(rendezvous(RDMA_PS_TCP))));
    MEET();
    kill_peer();
    struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, host(port), 1);
    EXPECT(DISCONNECTED);
    CHECK_OK(rdma_connect(route_to(RDMA_PS_TCP, host(port)), without_qp()));
    CHECK(EXPECT(CONNECT_REQUEST).event.listen_id == listener);
}

PAIR(the_server_dies_before_the_request)
{
    struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);

    if (target())
        await_death();
    kill_peer();
    request(id);
    EXPECT_STATUS(REJECTED, REJECT_NO_LISTENER);
}

PAIR(the_server_dies_with_the_request)
{
    request(rendezvous(RDMA_PS_TCP));
    MEET();
    if (target())
        await_death();
    kill_peer();
    EXPECT_STATUS(REJECTED, REJECT_BY_PROGRAM);
}

PAIR(the_server_dies_after_accepting)
{
    struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);

    if (target()) {
        CHECK_OK(rdma_accept(EXPECT(CONNECT_REQUEST).event.id, without_qp()));
        await_death();
    }
    CHECK_OK(rdma_connect(id, without_qp()));
    EXPECT(CONNECT_RESPONSE);
    kill_peer();
    EXPECT_STATUS(REJECTED, REJECT_BY_PROGRAM);
    CHECK_FAILS(rdma_establish(id), EINVAL);
}

PAIR(the_peer_dies_while_connected)
{
    struct rdma_cm_id *id = establish(rendezvous(RDMA_PS_TCP));

    MEET();
    if (target())
        await_death();
    kill_peer();
    EXPECT(DISCONNECTED);
    CHECK_OK(rdma_disconnect(id));
    EXPECT(TIMEWAIT_EXIT);
}

PAIR(the_peer_dies_while_we_disconnect)
{
    struct rdma_cm_id *id = establish(rendezvous(RDMA_PS_TCP));

    if (target()) {
        EXPECT(DISCONNECTED);
        MEET();
        await_death();
    }
    CHECK_OK(rdma_disconnect(id));
    MEET();
    kill_peer();
    EXPECT(DISCONNECTED);
}

/* Here process 0 is the server, since it is the one that can kill. */
static struct rdma_cm_id *request_from_doomed_client(void)
{
    if (target()) {
        CHECK_OK(
            rdma_connect(route_to(RDMA_PS_TCP, host((uint16_t)exchange_number(0))), without_qp()));
        return NULL;
    }
    exchange_number(port_of(listen_at(RDMA_PS_TCP, host(0), 1)));
    return EXPECT(CONNECT_REQUEST).event.id;
}

PAIR(the_client_dies_after_its_request)
{
    struct rdma_cm_id *id = request_from_doomed_client();

    if (target())
        await_death();
    kill_peer();
    await_withdrawal(id);
}

PAIR(the_client_dies_with_the_reply)
{
    struct rdma_cm_id *id = request_from_doomed_client();

    if (target()) {
        EXPECT(CONNECT_RESPONSE);
        MEET();
        await_death();
    }
    CHECK_OK(rdma_accept(id, without_qp()));
    MEET();
    kill_peer();
    EXPECT_STATUS(REJECTED, REJECT_BY_PROGRAM);
}

PAIR(a_stopped_server_only_delays_its_clients)
{
    /* More than a socket holds. */
    enum {
        COUNT = 700
    };

    if (target()) {
        rendezvous(RDMA_PS_TCP);
        for (int i = 0; i < COUNT; i++)
            CHECK_OK(rdma_accept(EXPECT(CONNECT_REQUEST).event.id, without_qp()));
        return;
    }

    const union location server = host((uint16_t)exchange_number(0));
    stop_peer();
    for (int i = 0; i < COUNT; i++)
        CHECK_OK(rdma_connect(route_to(RDMA_PS_TCP, server), without_qp()));
    CHECK(!has_event(channel(), QUIET_MS));
    continue_peer();
    for (int i = 0; i < COUNT; i++)
        EXPECT(CONNECT_RESPONSE);
}
