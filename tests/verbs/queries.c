/* What the device, its port and its tables report. */
#include "harness/harness.h"

SOLO(device_and_port_agree_with_themselves)
{
    struct ibv_port_attr port;

    CHECK_EQ(dev.limits.node_guid, ibv_get_device_guid(dev.context->device));
    CHECK(dev.limits.node_guid && dev.limits.phys_port_cnt >= 1);
    CHECK(memcmp(&dev.limits, &dev.attr.orig_attr, offsetof(struct ibv_device_attr, max_pkeys)) ==
          0);
    CHECK(dev.limits.page_size_cap & dev.page);
    CHECK(dev.context->num_comp_vectors >= 1);
    CHECK_EQ(dev.port.state, IBV_PORT_ACTIVE);
    CHECK(dev.port.active_mtu >= IBV_MTU_256 && dev.port.active_mtu <= dev.port.max_mtu);
    CHECK_EQ(ibv_query_port(dev.context, 0, &port), EINVAL);
    CHECK_EQ(ibv_query_port(dev.context, dev.limits.phys_port_cnt + 1, &port), EINVAL);
    CHECK_EQ(ibv_query_device_ex(dev.context, &(struct ibv_query_device_ex_input){1}, &dev.attr),
             EINVAL);
}

SOLO(limits_are_an_adapters)
{
    only_anyrdma();
    CHECK(dev.limits.max_cqe >= 30000 && dev.limits.max_srq_wr >= 4096);
    CHECK(dev.limits.max_qp >= 10000 && dev.limits.max_qp_wr >= 16384);
    CHECK(dev.port.max_msg_sz >= 1024 * MIB);
}

SOLO(gid_calls_give_one_table)
{
    const size_t slots = (size_t)dev.port.gid_tbl_len;
    struct ibv_gid_entry *table = OWN(calloc(slots * dev.limits.phys_port_cnt, sizeof(*table)));
    const ssize_t count =
        ibv_query_gid_table(dev.context, table, slots * dev.limits.phys_port_cnt, 0);
    struct ibv_gid_entry entry;
    union ibv_gid gid;

    CHECK(count >= 1);
    for (const struct ibv_gid_entry *row = table; row < table + count; row++) {
        CHECK_OK(ibv_query_gid_ex(dev.context, row->port_num, row->gid_index, &entry, 0));
        CHECK_OK(ibv_query_gid(dev.context, (uint8_t)row->port_num, (int)row->gid_index, &gid));
        CHECK(memcmp(&entry, row, sizeof(entry)) == 0 && memcmp(&gid, &row->gid, sizeof(gid)) == 0);
        CHECK_EQ(entry.gid_type == IBV_GID_TYPE_IB,
                 dev.port.link_layer == IBV_LINK_LAYER_INFINIBAND);
    }
    CHECK_EQ(ibv_query_gid_ex(dev.context, PORT, (uint32_t)slots - 1, &entry, 0), ENODATA);
    CHECK_EQ(ibv_query_gid_ex(dev.context, PORT, (uint32_t)slots, &entry, 0), EINVAL);
    CHECK_EQ(ibv_query_gid_ex(dev.context, PORT, 0, &entry, 1 << 9), EINVAL);
    CHECK_EQ(ibv_query_gid(dev.context, PORT, (int)slots, &gid), -1);
    CHECK(ibv_query_gid_table(dev.context, table, (size_t)count - 1, 0) < 0);
}

SOLO(every_gid_carries_traffic)
{
    struct ibv_gid_entry entry;

    only_local_link();
    for (int i = 0; i < dev.port.gid_tbl_len; i++) {
        if (ibv_query_gid_ex(dev.context, PORT, (uint32_t)i, &entry, 0))
            continue;
        dev.gid_index = (uint8_t)i;
        dev.gid = entry.gid;

        struct end *end = NEW_END();
        join_ends(end, end);
        PERFORM(end, RDMA_WRITE, .remote = 100, .length = 50);
        expect_from_peer(end, 100, 50, 0);
    }
}

PAIR(address_without_a_gid_means_this_host)
{
    only_local_link();
    dev.port.link_layer = IBV_LINK_LAYER_INFINIBAND;
    CHECK_ALIVE(CONNECT());
    CHECK_ALIVE(CONNECT(.type = IBV_QPT_UD));
}

SOLO(default_partition_key)
{
    __be16 pkey = 0;

    CHECK_OK(ibv_query_pkey(dev.context, PORT, 0, &pkey));
    CHECK_EQ(pkey, 0xffff);
    CHECK_EQ(ibv_get_pkey_index(dev.context, PORT, pkey), 0);
    CHECK_EQ(ibv_get_pkey_index(dev.context, PORT, 0x1234), -1);
    CHECK_EQ(ibv_query_pkey(dev.context, PORT, dev.port.pkey_tbl_len, &pkey), -1);
}

SOLO(fork_needs_no_preparation)
{
    CHECK_EQ(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
    CHECK_OK(ibv_fork_init());
    new_buffer(8);
}

SOLO(counters_follow_the_traffic)
{
    only_anyrdma();
    struct end *end = NEW_END();

    join_ends(end, end);
    POST_RECV(end, 1, 1000, 500);
    PERFORM(end, SEND, .length = 100);
    PERFORM(end, RDMA_WRITE, .remote = 2000, .length = 30);
    EXPECT_MESSAGE(end, 1, 1000, 100, 0);
    expect_from_peer(end, 2000, 30, 0);
    CHECK_EQ(counter("sent_requests"), 2);
    CHECK_EQ(counter("sent_bytes"), 130);
    CHECK_EQ(counter("received_messages"), 1);
    CHECK_EQ(counter("received_bytes"), 100);
}

PAIR(qp_reports_its_current_psns)
{
    only_anyrdma();
    struct end *end = CONNECT();
    const size_t mtu = (size_t)128 << query_qp(end->qp, IBV_QP_PATH_MTU).path_mtu;

    /* Enough rounds for the device to change to its fastest way. */
    for (uint32_t round = 1; round <= 40; round++) {
        if (target())
            POST_RECV(end, 1, 0, 0);
        MEET();
        if (initiator()) {
            PERFORM(end, RDMA_WRITE, .length = 2 * mtu + 1);
            PERFORM(end, RDMA_READ, .length = 2 * mtu);
            PERFORM(end, SEND);
            CHECK_EQ(query_qp(end->qp, IBV_QP_SQ_PSN).sq_psn,
                     (end->self.psn + 6 * round) & 0xffffff);
        } else {
            EXPECT_WC(end->recv_cq, 1, SUCCESS);
            CHECK_EQ(query_qp(end->qp, IBV_QP_RQ_PSN).rq_psn,
                     (end->peer.psn + 6 * round) & 0xffffff);
            expect_from_peer(end, 0, 2 * mtu + 1, 0);
        }
        MEET();
    }
}

/* By number, as older headers lack them. */
SOLO(newer_features_are_advertised)
{
    only_anyrdma();
    struct ibv_parent_domain_init_attr unprotected = {.pd = dev.pd, .comp_mask = 1 << 2};

    CHECK_EQ(dev.attr.device_cap_flags_ex >> 38 & 7, 7); /* both flushes, and atomic writes */
    CHECK_EQ(dev.attr.odp_caps.per_transport_caps.rc_odp_caps >> 6 & 3, 3);
    OWN(ibv_alloc_parent_domain(dev.context, &unprotected));
}
