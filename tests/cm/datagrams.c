/* Datagram services: finding a UD QP by address and port, and multicast. */
#include "support.h"

enum {
    MESSAGE_BYTES = 100,
    LOOKUP_NO_LISTENER = 1,
    LOOKUP_REJECTED = 2,
};

struct mailbox {
    uint8_t bytes[GRH_BYTES + MESSAGE_BYTES];
    struct ibv_mr *mr;
};

static void open_mailbox(struct rdma_cm_id *id, struct mailbox *box)
{
    CHECK(box->mr = rdma_reg_msgs(id, box->bytes, sizeof(box->bytes)));
    CHECK_OK(rdma_post_recv(id, NULL, box->bytes, sizeof(box->bytes), box->mr));
}

static void expect_datagram(struct rdma_cm_id *id, const struct mailbox *box)
{
    const struct ibv_wc wc = next_wc(id->recv_cq);

    CHECK_EQ(wc.status, IBV_WC_SUCCESS);
    CHECK_EQ(wc.byte_len, sizeof(box->bytes));
    CHECK_OK(memcmp(box->bytes + GRH_BYTES, pattern(7), MESSAGE_BYTES));
}

static void send_datagram(struct rdma_cm_id *id, struct rdma_ud_param to)
{
    void *message = (void *)pattern(7);
    struct ibv_mr *mr = rdma_reg_msgs(id, message, MESSAGE_BYTES);
    struct ibv_ah *ah = ibv_create_ah(id->pd, &to.ah_attr);

    CHECK(mr && ah);
    CHECK_EQ(to.qkey, RDMA_UDP_QKEY);
    CHECK_OK(rdma_post_ud_send(id, NULL, message, MESSAGE_BYTES, mr, 0, ah, to.qp_num));
    CHECK_EQ(next_wc(id->send_cq).status, IBV_WC_SUCCESS);
    CHECK_OK(ibv_destroy_ah(ah));
    CHECK_OK(rdma_dereg_mr(mr));
}

static void look_up_and_send(union location (*address)(uint16_t))
{
    struct rdma_cm_id *id = rendezvous_at(RDMA_PS_UDP, address);
    struct rdma_conn_param param = {.private_data = pattern(1 + (unsigned)rank)};
    static struct mailbox box;
    struct seen seen;

    if (initiator()) {
        add_qp(id);
        param.private_data_len = LOOKUP_BYTES + 1;
        CHECK_FAILS(rdma_connect(id, &param), EINVAL);
        param.private_data_len = LOOKUP_BYTES;
        CHECK_OK(rdma_connect(id, &param));
        seen = EXPECT(ESTABLISHED);
        check_private_data(&seen, 2, LOOKUP_REPLY_BYTES, LOOKUP_REPLY_BYTES);
        CHECK_EQ(seen.event.param.ud.qp_num, exchange_number(0));
        send_datagram(id, seen.event.param.ud);
    } else {
        seen = EXPECT(CONNECT_REQUEST);
        check_private_data(&seen, 1, LOOKUP_BYTES, LOOKUP_BYTES);
        id = seen.event.id;
        add_qp(id);
        open_mailbox(id, &box);
        param.private_data_len = LOOKUP_REPLY_BYTES;
        CHECK_OK(rdma_accept(id, &param));
        exchange_number(id->qp->qp_num);
        expect_datagram(id, &box);
    }
    CHECK(!has_event(channel(), QUIET_MS));
}

PAIR(a_lookup_finds_the_qp)
{
    look_up_and_send(host);
}

PAIR(a_lookup_over_ipv6)
{
    look_up_and_send(host6);
}

PAIR(a_first_datagram_survives_the_end_of_its_qp)
{
    struct rdma_cm_id *id = request(rendezvous(RDMA_PS_UDP));
    static struct mailbox box;

    only_anyrdma(); /* Soft-RoCE sends from a task of its own */
    open_mailbox(id, &box);
    if (target()) {
        CHECK_OK(rdma_accept(id, NULL));
        CHECK_EQ(next_wc(id->recv_cq).status, IBV_WC_SUCCESS);
        return;
    }

    struct rdma_ud_param to = EXPECT(ESTABLISHED).event.param.ud;
    struct ibv_ah *ah = ibv_create_ah(id->pd, &to.ah_attr);
    CHECK(ah);
    CHECK_OK(rdma_post_ud_send(id, NULL, box.bytes, MESSAGE_BYTES, box.mr, 0, ah, to.qp_num));
    rdma_destroy_qp(id);
}

SOLO(a_lookup_finds_a_listener_that_is_a_moment_late)
{
    struct rdma_cm_id *listener = new_id(RDMA_PS_UDP);

    only_anyrdma();
    CHECK_OK(bind_to(listener, host(0)));
    CHECK_OK(rdma_connect(route_to(RDMA_PS_UDP, host(port_of(listener))), without_qp()));
    CHECK_OK(rdma_listen(listener, 1));
    CHECK(EXPECT(CONNECT_REQUEST).event.listen_id == listener);
}

SOLO(a_lookup_finds_nobody)
{
    struct rdma_cm_id *holder = new_id(RDMA_PS_UDP);

    CHECK_OK(bind_to(holder, host(0)));
    CHECK_OK(rdma_connect(route_to(RDMA_PS_UDP, host(port_of(holder))), without_qp()));
    EXPECT_STATUS(UNREACHABLE, LOOKUP_NO_LISTENER);
}

PAIR(a_lookup_is_rejected)
{
    struct rdma_cm_id *id = request(rendezvous(RDMA_PS_UDP));

    if (target()) {
        CHECK_OK(rdma_reject(id, pattern(5), 20));
    } else {
        const struct seen seen = EXPECT_STATUS(UNREACHABLE, LOOKUP_REJECTED);

        check_private_data(&seen, 5, 20, LOOKUP_REPLY_BYTES);
    }
}

PAIR(the_server_dies_during_a_lookup)
{
    request(rendezvous(RDMA_PS_UDP));
    MEET();
    if (target())
        await_death();
    kill_peer();
    EXPECT_STATUS(UNREACHABLE, LOOKUP_REJECTED);
}

static struct rdma_cm_id *new_member(void)
{
    struct rdma_cm_id *id = new_id(RDMA_PS_UDP);

    need_interface(host(0));
    CHECK_OK(bind_to(id, host(0)));
    add_qp(id);
    return id;
}

/* Named after a port that this run holds, so that runs side by side do not hear each other. */
static union location group_of(uint16_t port)
{
    union location group = parse_address("239.77.0.0", 0);

    group.ipv4.sin_addr.s_addr |= htobe32(port);
    return group;
}

PAIR(multicast_reaches_full_members)
{
    struct rdma_cm_id *id = new_member();
    const uint16_t theirs = (uint16_t)exchange_number(port_of(id));
    union location group = group_of(initiator() ? port_of(id) : theirs);
    struct rdma_cm_join_mc_attr_ex join = {
        .comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
        .join_flags =
            initiator() ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER : RDMA_MC_JOIN_FLAG_FULLMEMBER,
        .addr = &group.any,
    };
    static struct mailbox box;
    struct ibv_wc wc;

    open_mailbox(id, &box);
    CHECK_OK(rdma_join_multicast_ex(id, &join, &box));

    const struct rdma_ud_param ud = EXPECT(MULTICAST_JOIN).event.param.ud;
    CHECK(ud.private_data == &box);
    CHECK_EQ(ud.qp_num, 0xffffff);
    CHECK_OK(memcmp(&ud.ah_attr.grh.dgid.raw[12], &group.ipv4.sin_addr, 4));
    MEET();
    if (initiator())
        send_datagram(id, ud);
    else
        expect_datagram(id, &box);
    MEET();
    CHECK_EQ(ibv_poll_cq(id->recv_cq, 1, &wc), 0);
    CHECK_OK(rdma_leave_multicast(id, &group.any));
    CHECK_FAILS(rdma_leave_multicast(id, &group.any), EADDRNOTAVAIL);
}

SOLO(leaving_withdraws_the_joins_event)
{
    struct rdma_cm_id *id = new_member();
    union location group = group_of(port_of(id));

    CHECK_OK(rdma_join_multicast(id, &group.any, NULL));
    AWAIT(has_event(channel(), 100));
    CHECK_OK(rdma_leave_multicast(id, &group.any));
    CHECK(!has_event(channel(), 0));
    destroy(id);
}

SOLO(joining_needs_a_bound_datagram_id)
{
    union location group = group_of(1);
    struct rdma_cm_id *connected = new_id(RDMA_PS_TCP);

    CHECK_FAILS(rdma_join_multicast(new_id(RDMA_PS_UDP), &group.any, NULL), EINVAL);
    CHECK_OK(bind_to(connected, host(0)));
    CHECK_FAILS(rdma_join_multicast(connected, &group.any, NULL), EINVAL);
}
