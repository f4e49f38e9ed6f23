/* Connections that succeed: addresses, private data, what is negotiated, and how they end. */
#include <infiniband/ib.h>

#include "support.h"

static void check_both_views(union location (*address)(uint16_t))
{
    struct rdma_cm_id *id = establish(rendezvous_at(RDMA_PS_TCP, address));
    const struct rdma_ib_addr *gids = &id->route.addr.addr.ibaddr;

    CHECK(same_address(rdma_get_local_addr(id), address(port_of(id))));
    CHECK(same_address(rdma_get_peer_addr(id), address((uint16_t)exchange_number(port_of(id)))));
    CHECK_EQ(id->route.num_paths, 1);
    CHECK_OK(memcmp(&id->route.path_rec->dgid, &gids->dgid, sizeof(gids->dgid)));

    const struct ibv_qp_attr attr = attributes_of(id->qp);
    union ibv_gid gid;
    CHECK_EQ(attr.qp_state, IBV_QPS_RTS);
    CHECK_EQ(attr.dest_qp_num, exchange_number(id->qp->qp_num));
    CHECK_EQ(attr.sq_psn, exchange_number(attr.rq_psn));
    CHECK_EQ(attr.path_mtu, id->route.path_rec->mtu);
    CHECK_OK(ibv_query_gid(id->verbs, 1, attr.ah_attr.grh.sgid_index, &gid));
    CHECK_OK(memcmp(&gid, &gids->sgid, sizeof(gid)));
    exchange_messages(id);
    hang_up(id);
    destroy(id);
}

PAIR(over_ipv4)
{
    check_both_views(host);
}

PAIR(over_ipv6)
{
    check_both_views(host6);
}

PAIR(in_the_ib_port_space)
{
    exchange_messages(establish(rendezvous(RDMA_PS_IB)));
}

static union location other_loopback(uint16_t port)
{
    return parse_address("127.0.1.1", port);
}

PAIR(to_any_loopback_address)
{
    only_anyrdma(); /* a kernel's devices have no loopback addresses */
    struct rdma_cm_id *id = establish(rendezvous_at(RDMA_PS_TCP, other_loopback));

    if (target())
        CHECK(same_address(rdma_get_local_addr(id), other_loopback(port_of(id))));
    exchange_messages(id);
}

static union location ib_host(uint16_t port)
{
    const union location ip = host(port);
    union location address = {.storage = {0}};
    struct sockaddr_ib ib = {
        .sib_family = AF_IB,
        .sib_pkey = 0xffff,
        .sib_addr.sib_raw = {[10] = 0xff, 0xff},
        .sib_sid = htobe64(RDMA_IB_IP_PS_TCP | port),
        .sib_sid_mask = port ? UINT64_MAX : htobe64(RDMA_IB_IP_PS_MASK),
    };

    memcpy(&ib.sib_addr.sib_raw[12], &ip.ipv4.sin_addr, sizeof(ip.ipv4.sin_addr));
    memcpy(&address, &ib, sizeof(ib));
    return address;
}

PAIR(between_gids)
{
    enum {
        WHOLE_REQUEST = 92
    };

    only_anyrdma(); /* Linux offers AF_IB on InfiniBand ports only */
    struct rdma_cm_id *id = rendezvous_at(RDMA_PS_TCP, ib_host);
    struct rdma_conn_param param = {.private_data = pattern(1), .private_data_len = WHOLE_REQUEST};

    if (target()) {
        const struct seen seen = EXPECT(CONNECT_REQUEST);

        check_private_data(&seen, 1, WHOLE_REQUEST, WHOLE_REQUEST);
        id = seen.event.id;
    }
    CHECK_EQ(rdma_get_peer_addr(id)->sa_family, AF_IB);
    add_qp(id);
    CHECK_OK(initiator() ? rdma_connect(id, &param) : rdma_accept(id, NULL));
    EXPECT(ESTABLISHED);
    exchange_messages(id);
}

PAIR(to_a_wildcard_of_both_families)
{
    struct rdma_cm_id *id;

    if (target()) {
        id = new_id(RDMA_PS_TCP);
        CHECK_OK(set_int_option(id, RDMA_OPTION_ID_AFONLY, 0));
        CHECK_OK(bind_to(id, parse_address("::", 0)));
        CHECK_OK(rdma_listen(id, 1));
        exchange_number(port_of(id));
    } else {
        id = route_to(RDMA_PS_TCP, host((uint16_t)exchange_number(0)));
    }
    id = establish(id);
    CHECK(same_address(rdma_get_local_addr(id), host(port_of(id))));
    exchange_messages(id);
}

SOLO(within_one_process)
{
    struct rdma_cm_id *listener = listen_at(RDMA_PS_TCP, host(0), 1);
    struct rdma_cm_id *client = route_to(RDMA_PS_TCP, host(port_of(listener)));

    listener->context = &client;
    add_qp(client);
    CHECK_OK(rdma_connect(client, NULL));

    const struct seen seen = EXPECT(CONNECT_REQUEST);
    CHECK(seen.event.listen_id == listener && seen.event.id->context == &client);
    add_qp(seen.event.id);
    CHECK_OK(rdma_accept(seen.event.id, NULL));
    CHECK(EXPECT(ESTABLISHED).event.id == client);
    CHECK(EXPECT(ESTABLISHED).event.id == seen.event.id);
}

static void pass_private_data(uint8_t request_size, uint8_t reply_size)
{
    struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);
    struct rdma_conn_param param = {.private_data = pattern(1 + (unsigned)rank)};
    struct seen seen;

    if (initiator()) {
        add_qp(id);
        param.private_data_len = request_size;
        CHECK_OK(rdma_connect(id, &param));
        seen = EXPECT(ESTABLISHED);
        check_private_data(&seen, 2, reply_size, REPLY_BYTES);
    } else {
        seen = EXPECT(CONNECT_REQUEST);
        check_private_data(&seen, 1, request_size, REQUEST_BYTES);
        add_qp(seen.event.id);
        param.private_data_len = reply_size;
        CHECK_OK(rdma_accept(seen.event.id, &param));
        CHECK_EQ(EXPECT(ESTABLISHED).event.param.conn.private_data_len, 0);
    }
}

PAIR(private_data_arrives_at_full_size)
{
    pass_private_data(0, 0);
    pass_private_data(5, 9);
    pass_private_data(REQUEST_BYTES, REPLY_BYTES);
}

PAIR(depths_and_retries_are_negotiated)
{
    struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);
    struct rdma_conn_param asked = {.responder_resources = 4,
                                    .initiator_depth = 8,
                                    .retry_count = 200,
                                    .rnr_retry_count = 3,
                                    .flow_control = 1};
    struct rdma_conn_param granted = {
        .responder_resources = 2, .initiator_depth = 1, .retry_count = 1, .rnr_retry_count = 5};
    struct rdma_conn_param told;

    if (initiator()) {
        add_qp(id);
        CHECK_OK(rdma_connect(id, &asked));
        told = EXPECT(ESTABLISHED).event.param.conn;
    } else {
        const struct seen seen = EXPECT(CONNECT_REQUEST);

        id = seen.event.id;
        told = seen.event.param.conn;
        add_qp(id);
        CHECK_OK(rdma_accept(id, &granted));
        EXPECT(ESTABLISHED);
    }

    const struct rdma_conn_param *theirs = initiator() ? &granted : &asked;
    CHECK_EQ(told.responder_resources, theirs->initiator_depth);
    CHECK_EQ(told.initiator_depth, theirs->responder_resources);
    CHECK_EQ(told.flow_control, theirs->flow_control);
    CHECK_EQ(told.rnr_retry_count, theirs->rnr_retry_count);
    CHECK_EQ(told.retry_count, initiator() ? 0 : 7);
    CHECK_EQ(told.qp_num, exchange_number(id->qp->qp_num));

    const struct ibv_qp_attr attr = attributes_of(id->qp);
    CHECK_EQ(attr.max_rd_atomic, initiator() ? 2 : 1);
    CHECK_EQ(attr.max_dest_rd_atomic, initiator() ? 1 : 2);
    CHECK_EQ(attr.retry_cnt, 7);
    CHECK_EQ(attr.rnr_retry, theirs->rnr_retry_count);
    CHECK_EQ(attr.min_rnr_timer, 0);
    /* A device that can flush also grants both kinds of that, which older headers lack. */
    CHECK_EQ(attr.qp_access_flags, REMOTE_ACCESS | (dev.is_anyrdma ? 0x300 : 0));
}

PAIR(no_depth_means_no_reads)
{
    struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);
    struct rdma_conn_param none = {0};

    if (target())
        id = EXPECT(CONNECT_REQUEST).event.id;
    add_qp(id);
    CHECK_OK(initiator() ? rdma_connect(id, &none) : rdma_accept(id, &none));
    EXPECT(ESTABLISHED);
    CHECK_EQ(attributes_of(id->qp).qp_access_flags, IBV_ACCESS_REMOTE_WRITE);
}

PAIR(options_reach_both_qps)
{
    uint8_t service = 0x68;
    uint8_t timeout = 13;
    struct rdma_cm_id *id;

    if (initiator()) {
        union location server = host((uint16_t)exchange_number(0));

        id = new_id(RDMA_PS_TCP);
        CHECK_OK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, 1));
        CHECK_OK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
        CHECK_OK(rdma_resolve_addr(id, NULL, &server.any, PATIENCE_MS));
        EXPECT(ADDR_RESOLVED);
        CHECK_OK(rdma_resolve_route(id, PATIENCE_MS));
        EXPECT(ROUTE_RESOLVED);
    } else {
        id = rendezvous(RDMA_PS_TCP);
    }

    const struct ibv_qp_attr attr = attributes_of(establish(id)->qp);
    CHECK_EQ(attr.ah_attr.grh.traffic_class, service);
    /* The server's device may add its own delay. */
    CHECK(initiator() || dev.is_anyrdma ? attr.timeout == timeout : attr.timeout >= timeout);
}

PAIR(along_a_path_that_the_program_gives)
{
    struct ibv_path_data path = {.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY,
                                 .path = {.tclass = 0x20, .mtu = IBV_MTU_512}};
    struct rdma_cm_id *id;

    only_anyrdma(); /* the kernel wants a whole path, as a subnet administrator gives it */
    if (initiator()) {
        union location server = host((uint16_t)exchange_number(0));

        id = new_id(RDMA_PS_TCP);
        CHECK_OK(rdma_resolve_addr(id, NULL, &server.any, PATIENCE_MS));
        EXPECT(ADDR_RESOLVED);
        CHECK_FAILS(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, sizeof(path)),
                    EINVAL);
        path.flags |= IBV_PATH_FLAG_BIDIRECTIONAL;
        CHECK_OK(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, sizeof(path)));
        EXPECT(ROUTE_RESOLVED);
    } else {
        id = rendezvous(RDMA_PS_TCP);
    }

    const struct ibv_qp_attr attr = attributes_of(establish(id)->qp);
    CHECK_EQ(attr.path_mtu, IBV_MTU_512);
    CHECK_EQ(attr.ah_attr.grh.traffic_class, 0x20);
}

static void move_qp(struct rdma_cm_id *id, struct ibv_qp *qp, enum ibv_qp_state state)
{
    struct ibv_qp_attr attr = {.qp_state = state};
    int mask;

    CHECK_OK(rdma_init_qp_attr(id, &attr, &mask));
    CHECK_OK(ibv_modify_qp(qp, &attr, mask));
}

PAIR(with_qps_that_the_program_manages)
{
    struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);

    if (target())
        id = EXPECT(CONNECT_REQUEST).event.id;
    add_qp(id);

    struct ibv_qp *qp = id->qp;
    struct rdma_conn_param param = {.qp_num = qp->qp_num, .retry_count = 7, .rnr_retry_count = 7};
    id->qp = NULL;
    if (initiator()) {
        CHECK_OK(rdma_connect(id, &param));
        EXPECT(CONNECT_RESPONSE);
    }
    move_qp(id, qp, IBV_QPS_INIT);
    move_qp(id, qp, IBV_QPS_RTR);
    move_qp(id, qp, IBV_QPS_RTS);
    if (target())
        CHECK_OK(rdma_accept(id, &param));
    MEET();
    CHECK(!has_event(channel(), QUIET_MS));
    MEET();
    if (initiator()) {
        CHECK_OK(rdma_establish(id));
        CHECK_FAILS(rdma_establish(id), EINVAL);
    } else {
        EXPECT(ESTABLISHED);
    }
    id->qp = qp;
    exchange_messages(id);
}

PAIR(notify_stands_in_for_the_last_message)
{
    struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);

    if (initiator()) {
        CHECK_OK(rdma_connect(id, without_qp()));
        EXPECT(CONNECT_RESPONSE);
    } else {
        id = EXPECT(CONNECT_REQUEST).event.id;
        CHECK_FAILS(rdma_notify(id, IBV_EVENT_COMM_EST), EINVAL);
        CHECK_OK(rdma_accept(id, without_qp()));
        CHECK_OK(rdma_notify(id, IBV_EVENT_COMM_EST));
        EXPECT(ESTABLISHED);
        CHECK_FAILS(rdma_notify(id, IBV_EVENT_COMM_EST), EISCONN);
    }
    MEET();
    if (initiator())
        CHECK_OK(rdma_establish(id));
    MEET();
    CHECK(!has_event(channel(), QUIET_MS));
    MEET();
}

PAIR(vendor_options_travel_both_ways)
{
    struct rdma_cm_id *id = rendezvous(RDMA_PS_TCP);
    struct ibv_ece mine = {.vendor_id = 0x123456, .options = 0xa0b0c000 + (uint32_t)rank};
    struct ibv_ece theirs;

    if (target())
        id = EXPECT(CONNECT_REQUEST).event.id;
    CHECK_OK(rdma_set_local_ece(id, &mine));
    CHECK_OK(initiator() ? rdma_connect(id, without_qp()) : rdma_accept(id, without_qp()));
    if (initiator())
        EXPECT(CONNECT_RESPONSE);
    CHECK_OK(rdma_get_remote_ece(id, &theirs));
    CHECK_EQ(theirs.vendor_id, mine.vendor_id);
    CHECK_EQ(theirs.options, mine.options ^ 1);
}

PAIR(disconnecting_waits_for_the_peer_and_then_for_time)
{
    struct rdma_cm_id *id = establish(rendezvous(RDMA_PS_TCP));

    MEET();
    if (target()) {
        CHECK_OK(rdma_disconnect(id));
        CHECK_EQ(attributes_of(id->qp).qp_state, IBV_QPS_ERR);
    } else {
        EXPECT(DISCONNECTED);
        CHECK_EQ(attributes_of(id->qp).qp_state, IBV_QPS_RTS);
    }
    MEET();
    CHECK(!has_event(channel(), QUIET_MS));
    MEET();
    if (initiator())
        CHECK_OK(rdma_disconnect(id));
    else
        EXPECT(DISCONNECTED);
    EXPECT(TIMEWAIT_EXIT);
    CHECK_OK(rdma_disconnect(id));
    CHECK(!has_event(channel(), QUIET_MS));
}

PAIR(both_ends_disconnect_at_once)
{
    for (int round = 0; round < 20; round++) {
        struct rdma_cm_id *id = establish(rendezvous(RDMA_PS_TCP));

        MEET();
        CHECK_OK(rdma_disconnect(id));
        EXPECT(DISCONNECTED);
        destroy(id);
    }
}

PAIR(destroying_disconnects)
{
    struct rdma_cm_id *id = establish(rendezvous(RDMA_PS_TCP));

    MEET();
    if (target())
        destroy(id);
    else
        EXPECT(DISCONNECTED);
}

PAIR(a_connection_outlives_its_listener)
{
    struct rdma_cm_id *first = rendezvous(RDMA_PS_TCP);
    struct rdma_cm_id *id = request(first);

    if (target()) {
        const uint16_t port = port_of(first);

        destroy(first);
        listen_at(RDMA_PS_TCP, host(port), 1);
        /* Long enough for the request to be repeated, where messages can be lost. */
        sleep_us(400000);
        CHECK_OK(rdma_accept(id, NULL));
    }
    EXPECT(ESTABLISHED);
    exchange_messages(id);
}

PAIR(requests_past_the_backlog_get_their_turn)
{
    enum {
        BACKLOG = 2,
        COUNT = 5
    };

    if (initiator()) {
        const union location server = host((uint16_t)exchange_number(0));

        for (int i = 0; i < COUNT; i++)
            CHECK_OK(rdma_connect(route_to(RDMA_PS_TCP, server), without_qp()));
    } else {
        exchange_number(port_of(listen_at(RDMA_PS_TCP, host(0), BACKLOG)));
    }
    MEET();
    for (int i = 0; i < COUNT; i++) {
        if (initiator())
            EXPECT(CONNECT_RESPONSE);
        else
            CHECK_OK(rdma_accept(EXPECT(CONNECT_REQUEST).event.id, without_qp()));
    }
}
