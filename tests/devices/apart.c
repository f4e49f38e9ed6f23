/* What each device has for itself, and traffic between them. */
#include "rails.h"

SOLO(each_has_its_own_guid_gids_and_lid)
{
    struct ibv_gid_entry gids[256];
    struct ibv_gid_entry others[256];

    use_device(0);
    const struct device first = dev;
    const ssize_t count = ibv_query_gid_table(dev.context, gids, ar_countof(gids), 0);
    use_device(1);
    const ssize_t other_count = ibv_query_gid_table(dev.context, others, ar_countof(others), 0);

    CHECK(count > 0 && other_count > 0);
    for (ssize_t i = 0; i < count * other_count; i++)
        CHECK(memcmp(gids[i % count].gid.raw, others[i / count].gid.raw, sizeof(dev.gid)) != 0);
    CHECK(first.limits.node_guid != dev.limits.node_guid);
    CHECK(ibv_get_device_index(first.context->device) != ibv_get_device_index(dev.context->device));
    CHECK_EQ(dev.port.lid, dev.port.link_layer == IBV_LINK_LAYER_INFINIBAND ? 2 : 0);
}

SOLO(two_of_one_process_reach_each_other_and_count_apart)
{
    struct end *one = END_ON(0);
    struct end *other = END_ON(1);

    join_across(one, other);
    POST_RECV(other, 1, 0, 100);
    PERFORM(one, SEND, .length = 100);
    EXPECT_MESSAGE(other, 1, 0, 100, 0);
    PERFORM(other, RDMA_READ, .local = KIB, .remote = 2 * KIB, .length = 30 * KIB);
    expect_from_peer(other, KIB, 30 * KIB, 2 * KIB);
    use_device(0);
    CHECK_EQ(counter("sent_bytes"), 100);
    CHECK_EQ(counter("received_bytes"), 0);
    use_device(1);
    CHECK_EQ(counter("sent_bytes"), 30 * KIB);
    CHECK_EQ(counter("received_bytes"), 100);
}

SOLO(a_datagram_says_which_device_sent_it)
{
    struct end *one = END_ON(0, .type = IBV_QPT_UD);
    struct end *other = END_ON(1, .type = IBV_QPT_UD);

    join_across(one, other);
    POST_RECV(one, 1, 0, KIB);
    POST_RECV(other, 2, 0, KIB);
    PERFORM(other, SEND, .local = KIB, .length = 10);
    struct ibv_wc wc = EXPECT_MESSAGE(one, 1, 0, 10, KIB);
    CHECK_EQ(wc.slid, other->self.lid);
    one->ah = OWN(ibv_create_ah_from_wc(one->qp->pd, &wc, (void *)one->buffer->bytes, PORT));
    PERFORM(one, SEND, .local = KIB, .length = 20);
    CHECK_EQ(EXPECT_MESSAGE(other, 2, 0, 20, KIB).slid, one->self.lid);
}

SOLO(a_key_is_worthless_on_another_device)
{
    struct end *one = END_ON(0);
    struct end *other = END_ON(1);
    const struct ibv_mr *same_bytes =
        OWN(ibv_reg_mr(one->qp->pd, other->buffer->bytes, KIB, FULL_ACCESS));

    join_across(one, other);
    start_listening();
    PERFORM_FAILS(one, REM_ACCESS_ERR, RDMA_WRITE, .length = 8, .rkey = same_bytes->rkey);
    CHECK(strstr(stop_listening(), "is a key of anyrdma0, but the QP is on anyrdma1"));

    struct end *again = END_ON(1, .buffer = other->buffer);
    join_across(again, END_ON(0));
    PERFORM_FAILS(again, LOC_PROT_ERR, RDMA_WRITE, .length = 8, .lkey = same_bytes->lkey);
}

SOLO(objects_of_two_devices_do_not_mix)
{
    use_device(0);
    struct ibv_comp_channel *channel = OWN(ibv_create_comp_channel(dev.context));
    struct ibv_cq *foreign_cq = new_cq(8, NULL);
    struct ibv_srq *foreign_srq = new_srq(8);
    use_device(1);
    struct ibv_cq *cq = new_cq(8, NULL);
    struct ibv_qp_init_attr attr = {
        .send_cq = cq, .recv_cq = foreign_cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};

    CHECK_REFUSED(ibv_create_qp(dev.pd, &attr), EINVAL);
    attr.recv_cq = cq;
    attr.srq = foreign_srq;
    CHECK_REFUSED(ibv_create_qp(dev.pd, &attr), EINVAL);
    CHECK_REFUSED(ibv_create_cq(dev.context, 8, NULL, channel, 0), EINVAL);
    attr.srq = NULL;
    OWN(ibv_create_qp(dev.pd, &attr));
}

/* The mistake of a program that mixes up its rails. */
static void join_by_wrong_address(struct end *one, struct end *other)
{
    other->self.gid = one->self.gid;
    other->self.lid = one->self.lid;
    join_across(one, other);
}

SOLO(a_qp_does_not_answer_at_the_address_of_another_device)
{
    struct end *one = END_ON(0, .impatient = true);

    join_by_wrong_address(one, END_ON(1));
    start_listening();
    PERFORM_FAILS(one, RETRY_EXC_ERR, RDMA_WRITE, .length = 8);
    const char *said = stop_listening();
    CHECK(!dev.is_local || strstr(said, "it is on another device"));
}

SOLO(nor_does_it_take_datagrams_there)
{
    struct end *one = END_ON(0, .type = IBV_QPT_UD);
    struct end *other = END_ON(1, .type = IBV_QPT_UD);

    join_by_wrong_address(one, other);
    POST_RECV(other, 1, 0, KIB);
    PERFORM(one, SEND, .length = 10);
    use_device(1);
    AWAIT(counter("dropped_messages") + counter("misdirected_packets"));
    EXPECT_EMPTY(other->recv_cq);
}
