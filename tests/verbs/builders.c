/* What only the ibv_wr_* calls have. VERBS_TEST_API=extended sends all other cases through them. */
#include "harness/harness.h"

static struct end *connect_extended(uint32_t depth)
{
    dev.extended = true;
    return CONNECT(.depth = depth);
}

static void add_write(struct end *end, uint64_t id, size_t offset)
{
    const struct ibv_sge sge = sge_of(end->buffer, offset, 8);

    end->qp_ex->wr_id = id;
    end->qp_ex->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(end->qp_ex, (uint32_t)end->peer.memory.rkey, end->peer.memory.addr + offset);
    ibv_wr_set_sge(end->qp_ex, sge.lkey, sge.addr, sge.length);
}

PAIR(batch_starts_only_when_it_is_complete)
{
    struct end *end = connect_extended(0);

    if (target()) {
        MEET();
        VERIFY(end->buffer);
        MEET();
        expect_from_peer(end, 0, 80, 0);
        return;
    }
    ibv_wr_start(end->qp_ex);
    for (size_t i = 0; i < 10; i++)
        add_write(end, i, 8 * i);
    sleep_us(3000);
    MEET();
    MEET();
    CHECK_OK(ibv_wr_complete(end->qp_ex));
    for (size_t i = 0; i < 10; i++)
        EXPECT_WC(end->send_cq, i, SUCCESS);
}

PAIR(abort_discards_the_batch)
{
    struct end *end = connect_extended(4);

    for (size_t i = 0; initiator() && i < 20; i++) {
        ibv_wr_start(end->qp_ex);
        add_write(end, 1, 0);
        add_write(end, 2, 8);
        ibv_wr_abort(end->qp_ex);
    }
    ibv_wr_start(end->qp_ex);
    CHECK_OK(ibv_wr_complete(end->qp_ex));
    CHECK_ALIVE(end);
}

PAIR(batch_that_overflows_posts_nothing)
{
    struct end *end = connect_extended(4);

    ibv_wr_start(end->qp_ex);
    for (size_t i = 0; i <= end->cap.max_send_wr; i++)
        add_write(end, i, 8 * i);
    CHECK(ibv_wr_complete(end->qp_ex));
    CHECK_ALIVE(end);
}

PAIR(bad_request_spoils_the_whole_batch)
{
    struct end *end = connect_extended(0);

    ibv_wr_start(end->qp_ex);
    add_write(end, 1, 0);
    ibv_wr_send(end->qp_ex);
    ibv_wr_set_inline_data(end->qp_ex, end->buffer->bytes, end->cap.max_inline_data + 1);
    add_write(end, 3, 8);
    CHECK(ibv_wr_complete(end->qp_ex));
    CHECK_ALIVE(end);
}

PAIR(both_interfaces_share_one_queue)
{
    struct end *end = connect_extended(0);
    struct ibv_qp_ex *qp_ex = end->qp_ex;

    for (size_t i = 0; i < 20; i++) {
        end->qp_ex = i % 3 ? qp_ex : NULL;
        if (initiator())
            POST(end, SEND, .id = i, .local = i, .length = 100);
        else
            POST_RECV(end, i, 100 * i, 100);
    }
    for (size_t i = 0; i < 20; i++) {
        if (initiator())
            EXPECT_WC(end->send_cq, i, SUCCESS);
        else
            EXPECT_MESSAGE(end, i, 100 * i, 100, i);
    }
}

SOLO(operations_that_the_transport_lacks_are_refused_at_creation)
{
    struct ibv_cq *cq = new_cq(4, NULL);
    struct ibv_qp_init_attr_ex attr = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {1, 1, 1, 1, 0},
        .qp_type = IBV_QPT_UD,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = dev.pd,
        .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
    };

    CHECK_REFUSED(ibv_create_qp_ex(dev.context, &attr), EOPNOTSUPP);
    attr.qp_type = IBV_QPT_UC;
    attr.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ;
    CHECK_REFUSED(ibv_create_qp_ex(dev.context, &attr), EOPNOTSUPP);
    attr.qp_type = IBV_QPT_RC;
    attr.send_ops_flags = UINT64_C(1) << 40;
    CHECK_REFUSED(ibv_create_qp_ex(dev.context, &attr), EOPNOTSUPP);
    attr.comp_mask = IBV_QP_INIT_ATTR_PD;
    CHECK(!ibv_qp_to_qp_ex(OWN(ibv_create_qp_ex(dev.context, &attr))));
}
