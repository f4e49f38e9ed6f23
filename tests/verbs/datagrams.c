/* UD: Q_Keys, the GRH, replies, many senders, multicast. */
#include <netinet/ip.h>

#include "harness/harness.h"

static struct end *connect_ud(void)
{
    struct end *end = CONNECT(.type = IBV_QPT_UD);

    POST_RECV(end, 1, KIB, KIB);
    MEET();
    return end;
}

static bool is_ipv4(const union ibv_gid *gid)
{
    return IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)gid->raw);
}

PAIR(wrong_qkey_is_dropped_and_counted)
{
    struct end *end = connect_ud();
    struct ibv_port_attr port;

    if (initiator()) {
        PERFORM(end, SEND, .length = 10, .qkey = QKEY + 1);
        PERFORM(end, SEND, .length = 20);
        return;
    }
    EXPECT_MESSAGE(end, 1, KIB, 20, 0);
    CHECK_OK(ibv_query_port(dev.context, PORT, &port));
    CHECK_EQ(port.qkey_viol_cntr - dev.port.qkey_viol_cntr, 1);
}

PAIR(qkey_with_the_high_bit_means_the_qps_own)
{
    struct end *end = connect_ud();

    if (initiator())
        PERFORM(end, SEND, .length = 10, .qkey = 0x80000000);
    else
        EXPECT_MESSAGE(end, 1, KIB, 10, 0);
}

PAIR(qkey_can_change_in_rts)
{
    struct end *end = connect_ud();

    CHECK_OK(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.qkey = 5}, IBV_QP_QKEY));
    CHECK_EQ(query_qp(end->qp, IBV_QP_QKEY).qkey, 5);
    MEET();
    if (initiator()) {
        PERFORM(end, SEND, .length = 10);
        PERFORM(end, SEND, .length = 20, .qkey = 5);
    } else {
        EXPECT_MESSAGE(end, 1, KIB, 20, 0);
    }
}

PAIR(datagrams_are_read_at_once_while_the_peer_is_stopped)
{
    only_anyrdma();
    struct end *end = connect_ud();

    POST_RECV(end, 2, 2 * KIB, KIB);
    MEET();
    if (initiator()) {
        stop_peer();
        POST(end, SEND, .id = 1, .length = 500);
        POST(end, SEND, .id = 2, .local = 500, .length = 600);
        store_bytes(end->buffer, 0, 1100, end->buffer->seed + 1, 0);
        continue_peer();
        EXPECT_WC(end->send_cq, 1, SUCCESS);
        EXPECT_WC(end->send_cq, 2, SUCCESS);
    } else {
        EXPECT_MESSAGE(end, 1, KIB, 500, 0);
        EXPECT_MESSAGE(end, 2, 2 * KIB, 600, 500);
    }
}

#define HOPS 64 /* what Linux puts in place of a RoCE address handle's own limit */
/* Transport headers, 100 bytes of data and the ICRC. */
#define PACKET_BYTES (12 + 8 + 100 + 4)

static void check_ipv4_header(const struct end *end, const uint8_t *bytes)
{
    struct iphdr header;
    uint32_t sum = 0;

    memcpy(&header, bytes, sizeof(header));
    CHECK(header.version == 4 && header.ihl == 5 && header.protocol == IPPROTO_UDP);
    CHECK_EQ(header.tos, 0x28);
    CHECK_EQ(header.ttl, HOPS);
    CHECK_EQ(ntohs(header.tot_len), 20 + 8 + PACKET_BYTES);
    CHECK(memcmp(&header.saddr, end->peer.gid.raw + 12, 4) == 0);
    CHECK(memcmp(&header.daddr, dev.gid.raw + 12, 4) == 0);
    for (size_t i = 0; i < sizeof(header); i += 2)
        sum += (uint32_t)bytes[i] << 8 | bytes[i + 1];
    /* Soft-RoCE leaves the checksum out within one host. */
    CHECK(sum % 0xffff == 0 || on_soft_roce());
}

static void check_grh(const struct end *end, const struct ibv_grh *grh)
{
    const bool over_udp = dev.port.link_layer == IBV_LINK_LAYER_ETHERNET;

    CHECK_EQ(ntohl(grh->version_tclass_flow) >> 20, 0x628);
    CHECK_EQ(ntohs(grh->paylen), (over_udp ? 8 : 0) + PACKET_BYTES);
    CHECK_EQ(grh->next_hdr, over_udp ? IPPROTO_UDP : 0x1b);
    CHECK_EQ(grh->hop_limit, HOPS);
    CHECK(memcmp(&grh->sgid, &end->peer.gid, sizeof(dev.gid)) == 0);
    CHECK(memcmp(&grh->dgid, &dev.gid, sizeof(dev.gid)) == 0);
}

static void send_and_check_header(void)
{
    struct end *end = connect_ud();
    struct ibv_ah_attr path = path_to(&end->peer);

    path.is_global = 1;
    path.grh = (struct ibv_global_route){end->peer.gid, 0, dev.gid_index, HOPS, 0x28};
    if (initiator()) {
        end->ah = OWN(ibv_create_ah(dev.pd, &path));
        PERFORM(end, SEND, .length = 100);
        return;
    }
    const struct ibv_wc wc = EXPECT_MESSAGE(end, 1, KIB, 100, 0);
    CHECK(wc.wc_flags & IBV_WC_GRH);
    CHECK_EQ(wc.src_qp, end->peer.qp_num);
    /* On RoCE, adapters give the packet's type here: UDP, over IPv4 or IPv6. */
    if (dev.is_anyrdma && dev.port.link_layer == IBV_LINK_LAYER_ETHERNET)
        CHECK_EQ(wc.sl, is_ipv4(&dev.gid) ? 0xa : 0x9);
    if (is_ipv4(&dev.gid) && dev.port.link_layer == IBV_LINK_LAYER_ETHERNET)
        check_ipv4_header(end, end->buffer->bytes + KIB + 20);
    else
        check_grh(end, (const struct ibv_grh *)(end->buffer->bytes + KIB));
}

PAIR(header_describes_the_packet)
{
    send_and_check_header();
}

PAIR(header_of_an_ipv6_gid)
{
    for (int i = 0; i < dev.port.gid_tbl_len; i++) {
        dev.gid_index = (uint8_t)i;
        if (ibv_query_gid(dev.context, PORT, i, &dev.gid) == 0 && dev.gid.global.interface_id &&
            !is_ipv4(&dev.gid)) {
            send_and_check_header();
            return;
        }
    }
    skip("the port has no IPv6 GID");
}

PAIR(message_addressed_by_lid_has_no_header)
{
    if (dev.port.link_layer != IBV_LINK_LAYER_INFINIBAND)
        skip("the link layer is not InfiniBand");
    struct end *end = connect_ud();

    CHECK(dev.port.lid);
    if (initiator()) {
        PERFORM(end, SEND, .length = 10);
        return;
    }
    const struct ibv_wc wc = EXPECT_MESSAGE(end, 1, KIB, 10, 0);
    CHECK_EQ(wc.wc_flags, 0);
    CHECK_EQ(wc.slid, end->peer.lid);
}

GROUP(server_replies_to_whoever_asked, 4)
{
    struct end *end = NEW_END(.type = IBV_QPT_UD);

    end->peer = end->self;
    if (target())
        swap_addresses(end);
    advance(end, IBV_QPS_RTS);
    for (size_t i = 1; i <= 3; i++)
        POST_RECV(end, i, i * KIB, KIB);
    if (target()) {
        PERFORM(end, SEND, .length = (size_t)rank);
        EXPECT_MESSAGE(end, 1, KIB, 10 * (size_t)rank, 0);
        return;
    }
    for (int i = 1; i <= 3; i++) {
        talk_to(i);
        swap_addresses(end);
    }
    for (size_t i = 1; i <= 3; i++) {
        struct ibv_wc wc = EXPECT_WC(end->recv_cq, i, SUCCESS);
        struct ibv_grh *grh = (struct ibv_grh *)(end->buffer->bytes + i * KIB);

        accept_bytes(end->buffer, i * KIB, wc.byte_len);
        end->ah = OWN(ibv_create_ah_from_wc(dev.pd, &wc, grh, PORT));
        end->peer.qp_num = wc.src_qp;
        PERFORM(end, SEND, .length = 10 * (size_t)(wc.byte_len - GRH_SIZE));
    }
}

PAIR(message_longer_than_the_mtu_is_a_length_error)
{
    struct end *end = connect_ud();
    const size_t mtu = (size_t)128 << dev.port.active_mtu;

    if (initiator())
        PERFORM_FAILS(end, LOC_LEN_ERR, SEND, .length = mtu + 1);
    MEET();
    EXPECT_EMPTY(end->recv_cq);
}

PAIR(receive_needs_room_for_the_header)
{
    struct end *end = connect_ud();

    if (initiator()) {
        PERFORM(end, SEND, .length = KIB - GRH_SIZE + 1);
    } else {
        EXPECT_WC(end->recv_cq, 1, LOC_LEN_ERR);
        accept_bytes(end->buffer, KIB, KIB);
    }
}

PAIR(header_and_data_may_go_to_separate_elements)
{
    struct end *end = CONNECT(.type = IBV_QPT_UD);
    struct ibv_sge list[] = {sge_of(end->buffer, 900, 25), sge_of(end->buffer, 800, 15),
                             sge_of(end->buffer, 100, 200)};

    CHECK_OK(post_recv_list(end, 1, list, 3));
    MEET();
    if (initiator()) {
        PERFORM(end, SEND, .length = 200);
        return;
    }
    CHECK_EQ(EXPECT_WC(end->recv_cq, 1, SUCCESS).byte_len, 240);
    accept_bytes(end->buffer, 900, 25);
    accept_bytes(end->buffer, 800, 15);
    expect_from_peer(end, 100, 200, 0);
}

PAIR(datagram_for_a_qp_of_another_type_or_none_is_dropped)
{
    struct end *rc = CONNECT();
    struct end *end = connect_ud();
    const uint32_t right = end->peer.qp_num;

    POST_RECV(rc, 5, 0, KIB);
    MEET();
    if (initiator()) {
        end->peer.qp_num = rc->peer.qp_num;
        PERFORM(end, SEND, .length = 10);
        end->peer.qp_num = right ^ 0x1000;
        PERFORM(end, SEND, .length = 11);
        end->peer.qp_num = right;
        PERFORM(end, SEND, .length = 12);
    } else {
        EXPECT_MESSAGE(end, 1, KIB, 12, 0);
        EXPECT_EMPTY(rc->recv_cq);
    }
}

PAIR(burst_larger_than_any_ring_is_not_lost)
{
    enum {
        COUNT = 4096
    };

    only_local_link();
    struct end *end = CONNECT(.type = IBV_QPT_UD, .depth = COUNT, .size = COUNT * KIB);
    for (size_t i = 0; i < COUNT; i++)
        POST_RECV(end, i, i * KIB, KIB);
    MEET();
    for (size_t i = 0; initiator() && i < COUNT; i++)
        POST(end, SEND, .id = i, .local = i, .length = 900);
    for (size_t i = 0; i < COUNT; i++) {
        if (initiator())
            EXPECT_WC(end->send_cq, i, SUCCESS);
        else
            EXPECT_MESSAGE(end, i, i * KIB, 900, i);
    }
}

#define GROUP_LID 0xc001

/* Named after the runner, so that runs at the same time do not hear each other. */
static union ibv_gid group_gid(uint8_t number)
{
    const uint16_t run = (uint16_t)getppid();

    if (is_ipv4(&dev.gid) && dev.port.link_layer == IBV_LINK_LAYER_ETHERNET)
        return (union ibv_gid){.raw = {[10] = 0xff, 0xff, 239, run >> 8, run & 0xff, number}};
    return (union ibv_gid){.raw = {0xff, 0x0e, [13] = run >> 8, run & 0xff, number}};
}

static struct end *new_member(const union ibv_gid *group, uint32_t create_flags)
{
    NEED(dev.limits.max_mcast_grp, "multicast");
    struct end *end = NEW_END(.type = IBV_QPT_UD, .create_flags = create_flags);
    struct ibv_ah_attr path = {.grh = {*group, 0, dev.gid_index, 1, 0},
                               .dlid = GROUP_LID,
                               .is_global = 1,
                               .port_num = PORT};

    end->peer = end->self;
    advance(end, IBV_QPS_RTS);
    end->ah = OWN(ibv_create_ah(dev.pd, &path));
    end->peer.qp_num = 0xffffff;
    CHECK_OK(ibv_attach_mcast(end->qp, group, GROUP_LID));
    POST_RECV(end, 1, KIB, KIB);
    POST_RECV(end, 2, 8 * KIB, 8 * KIB);
    POST_RECV(end, 3, 2 * KIB, KIB);
    return end;
}

/* Everyone learns the seed of process 0's buffer. */
static uint64_t meet_all(int count, uint64_t seed)
{
    for (int i = 1; initiator() && i < count; i++) {
        talk_to(i);
        exchange_number(seed);
    }
    return initiator() ? seed : exchange_number(0);
}

GROUP(multicast_reaches_each_member_once, 3)
{
    const union ibv_gid group = group_gid(1);
    const union ibv_gid other = group_gid(2);
    const size_t mtu = (size_t)128 << dev.port.active_mtu;
    struct end *members[] = {new_member(&group, 0), new_member(&group, 0)};
    struct end *outsider = new_member(&other, 0);

    CHECK_OK(ibv_attach_mcast(members[0]->qp, &group, GROUP_LID));
    members[0]->peer.memory.seed = meet_all(3, members[0]->buffer->seed);
    members[1]->peer.memory.seed = members[0]->peer.memory.seed;
    if (initiator())
        PERFORM(members[0], SEND, .length = 100);
    CHECK(EXPECT_MESSAGE(members[0], 1, KIB, 100, 0).wc_flags & IBV_WC_GRH);
    EXPECT_MESSAGE(members[1], 1, KIB, 100, 0);
    CHECK_OK(ibv_detach_mcast(members[1]->qp, &group, GROUP_LID));
    meet_all(3, 0);
    if (initiator())
        PERFORM(members[0], SEND, .local = 4 * KIB, .length = mtu);
    EXPECT_MESSAGE(members[0], 2, 8 * KIB, mtu, 4 * KIB);
    EXPECT_EMPTY(members[1]->recv_cq);
    EXPECT_EMPTY(outsider->recv_cq);
    CHECK_OK(ibv_detach_mcast(members[0]->qp, &group, GROUP_LID));
    CHECK_OK(ibv_detach_mcast(outsider->qp, &other, GROUP_LID));
}

PAIR(sender_can_block_its_own_multicast)
{
    const union ibv_gid group = group_gid(3);

    only_anyrdma();
    struct end *end = new_member(&group, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB);
    end->peer.memory.seed = meet_all(2, end->buffer->seed);
    if (initiator())
        PERFORM(end, SEND, .length = 100);
    else
        EXPECT_MESSAGE(end, 1, KIB, 100, 0);
    EXPECT_EMPTY(end->recv_cq);
    CHECK_OK(ibv_detach_mcast(end->qp, &group, GROUP_LID));
}

SOLO(multicast_refusals)
{
    const union ibv_gid group = group_gid(4);
    const union ibv_gid other = group_gid(5);
    struct end *end = new_member(&group, 0);

    CHECK_EQ(ibv_attach_mcast(NEW_END()->qp, &group, GROUP_LID), EINVAL);
    CHECK_EQ(ibv_attach_mcast(end->qp, &dev.gid, GROUP_LID), EINVAL);
    CHECK_EQ(ibv_detach_mcast(end->qp, &other, GROUP_LID), EINVAL);
    CHECK_EQ(try_destroy(end->qp), EBUSY);
    CHECK_OK(ibv_detach_mcast(end->qp, &group, GROUP_LID));
}
